import { generateId } from "ai";
import { useEffect, useState } from "react";
import { createRoot } from "react-dom/client";
import { Conversation } from "./chat.jsx";
import { post } from "./http.js";
import "./style.css";

// The address names the conversation, so that a reload or a second tab finds it.
function currentId() {
  if (!location.hash) history.replaceState(null, "", `#${generateId()}`);
  return location.hash.slice(1);
}

function App() {
  const [id, setId] = useState(currentId);
  const [sidebar, setSidebar] = useState(); // It is null if nobody is signed in.

  useEffect(() => {
    async function refresh() {
      const response = await fetch("/sidebar").catch(() => null);
      if (response?.ok) setSidebar(await response.json());
      if (response?.status === 401) setSidebar(null);
    }
    refresh();
    onhashchange = () => setId(currentId());
    const timer = setInterval(refresh, 1000);
    return () => clearInterval(timer);
  }, []);

  if (!sidebar) return sidebar === null && <SignIn />;
  return (
    <>
      <Sidebar {...sidebar} id={id} />
      <Conversation key={id} id={id} />
    </>
  );
}

function SignIn() {
  const [error, setError] = useState();

  async function signIn(event) {
    event.preventDefault();
    const response = await post("/sign-in", Object.fromEntries(new FormData(event.target)));
    if (response.ok) location.reload();
    else setError("That name or password is wrong.");
  }

  return (
    <form className="sign-in" onSubmit={signIn}>
      <h1>Expenses assistant</h1>
      <input name="name" aria-label="Name" placeholder="ann, amy or bob" required autoFocus />
      <input name="password" aria-label="Password" placeholder="demo" type="password" required />
      <button>Sign in</button>
      {error && <p role="alert">{error}</p>}
    </form>
  );
}

function Sidebar({ user, chats, digests: [digest], budget, id }) {
  return (
    <aside>
      <h1>{`${user.name} at ${user.company}`}</h1>
      <button onClick={() => location.assign("#")}>New conversation</button>
      <nav>
        {chats.map((chat) => (
          <a key={chat.id} href={`#${chat.id}`} aria-current={chat.id === id}>
            {chat.title}
          </a>
        ))}
      </nav>
      <section aria-label="Daily digest">
        <h2>Daily digest</h2>
        {digest && <small>{new Date(digest.at).toLocaleString()}</small>}
        <p>{digest?.text ?? "The first one comes at 8:00."}</p>
        <button onClick={() => post("/digest")}>Write one now</button>
      </section>
      <section aria-label="Budget">
        <h2>Today's budget</h2>
        <progress value={budget.spent} max={budget.limit} />
        <small>{`${budget.spent.toLocaleString()} of ${budget.limit.toLocaleString()} tokens`}</small>
      </section>
      <button onClick={() => post("/sign-out").then(() => location.assign("/"))}>Sign out</button>
    </aside>
  );
}

createRoot(document.getElementById("root")).render(<App />);
