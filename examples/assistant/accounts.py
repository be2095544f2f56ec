"""Signing in, with a password and a session cookie. Nothing here is about noeta-pg: put your own in its place."""

import asyncio
import hashlib
import secrets
from dataclasses import dataclass
from typing import Annotated

import db
from fastapi import APIRouter, Body, Depends, HTTPException, Request, Response

COOKIE = "assistant_session"

router = APIRouter()
Text = Annotated[str, Body(max_length=200, pattern=r"^[^\x00]*$")]


@dataclass
class User:
    name: str
    company: str


def add_user(name: str, company: str, password: str) -> None:
    salt = secrets.token_bytes(16)
    insert = "insert into assistant.users values (%s, %s, %s, %s) on conflict do nothing"
    db.query(insert, name, company, salt, _scrypt(password, salt))


@router.post("/sign-in")
def sign_in(name: Text, password: Text, request: Request, response: Response) -> None:
    users = db.query("select * from assistant.users where name = %s", name.strip().lower())
    if not (users and secrets.compare_digest(users[0]["password_hash"], _scrypt(password, users[0]["salt"]))):
        raise HTTPException(401, "That name or password is wrong.")
    token = secrets.token_urlsafe()
    db.query("insert into assistant.sessions values (sha256(%s), %s)", token.encode(), users[0]["name"])
    response.set_cookie(COOKIE, token, httponly=True, samesite="strict", secure=request.url.scheme == "https")


@router.post("/sign-out")
def sign_out(request: Request) -> None:
    db.query("delete from assistant.sessions where token_hash = sha256(%s)", _token(request))


async def current_user(request: Request) -> User:
    users = await asyncio.to_thread(
        db.query,
        """select name, company from assistant.users join assistant.sessions on user_name = name
        where token_hash = sha256(%s) and expires_at > now()""",
        _token(request),
    )
    if not users:
        raise HTTPException(401, "Sign in first.")
    return User(**users[0])


SignedIn = Annotated[User, Depends(current_user)]


def _token(request: Request) -> bytes:
    return request.cookies.get(COOKIE, "").encode()


def _scrypt(password: str, salt: bytes) -> bytes:
    return hashlib.scrypt(password.encode(), salt=salt, n=2**14, r=8, p=5)
