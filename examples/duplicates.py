"""Find the duplicate files in a folder and, once a person agrees, move them aside. Nothing is deleted.

noeta-pg run examples/duplicates.py quarantine_duplicates '"/path/to/photos"'
"""

import filecmp
import hashlib
import json
from datetime import timedelta
from pathlib import Path

from noeta_pg import App, Context, current_step

COOLING_OFF = timedelta(seconds=3)  # Three days would cost no more: a waiting task is only a row.

app = App()


@app.workflow
async def quarantine_duplicates(ctx: Context, folder: str) -> dict:
    root, subfolders = await ctx.step("look", look, folder, retry_safe=True)
    children = [await ctx.spawn(hash_folder, [root, name]) for name in [".", *subfolders]]
    hashes = {path: digest for found in await ctx.join(children) for path, digest in found.items()}

    # Of equal files, the one with the shortest path stays.
    first: dict[str, str] = {}
    paths = sorted(hashes, key=lambda path: (len(path), path))
    copies = {path: kept for path in paths if (kept := first.setdefault(hashes[path], path)) != path}

    question = f"{len(copies)} of {len(hashes)} files in {root} are duplicates. Move them to quarantine?"
    if not copies or not await ctx.approve(question):
        return {"duplicates": len(copies), "moved": 0}
    await ctx.sleep(COOLING_OFF)  # Time to change your mind, with `noeta-pg cancel`.
    return await ctx.step("move", move, root, copies, retry_safe=True)


@app.workflow
async def hash_folder(ctx: Context, place: list[str]) -> dict[str, str]:
    return await ctx.step("hash", hash_files, *place, retry_safe=True)


def look(folder: str) -> tuple[str, list[str]]:
    root = Path(folder).expanduser().resolve()
    return str(root), sorted(path.name for path in root.iterdir() if path.is_dir() and ordinary(path, root))


def ordinary(path: Path, root: Path) -> bool:
    """Links and hidden things, such as .git and the quarantine itself, are left alone."""
    return not path.is_symlink() and not any(part.startswith(".") for part in path.relative_to(root).parts)


def hash_files(folder: str, subfolder: str) -> dict[str, str]:
    root, hashes = Path(folder), {}
    for path in root.iterdir() if subfolder == "." else (root / subfolder).rglob("*"):
        if path.is_file() and ordinary(path, root) and path.stat().st_size:
            with path.open("rb") as file:
                hashes[str(path.relative_to(root))] = hashlib.file_digest(file, "sha256").hexdigest()
    return hashes


def move(folder: str, copies: dict[str, str]) -> dict:
    """Safe to repeat after a crash: each attempt has the same key, and so carries on in the same quarantine."""
    root = Path(folder)
    quarantine = root / ".quarantine" / current_step().idempotency_key[:8]
    quarantine.mkdir(parents=True, exist_ok=True)
    for name, kept in copies.items():
        copy, original, target = root / name, root / kept, quarantine / "files" / name
        # The approval may have taken days, and either file may have changed since.
        if not target.exists() and copy.exists() and original.exists() and filecmp.cmp(copy, original, shallow=False):
            target.parent.mkdir(parents=True, exist_ok=True)
            copy.rename(target)

    moved = [{"file": name, "same_as": kept} for name, kept in copies.items() if (quarantine / "files" / name).exists()]
    manifest = quarantine / "manifest.json"
    manifest.write_text(json.dumps(moved, indent=2) + "\n")
    return {"duplicates": len(copies), "moved": len(moved), "manifest": str(manifest)}
