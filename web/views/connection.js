// Says so when the server cannot be used, and asks for its key.

import { h, patch } from "../base/dom.js";
import { request } from "../server/http.js";
import { apiKey, setApiKey } from "../server/key.js";
import { refreshServer, server, serverChanged } from "../server/state.js";
import { button, callout, spinner } from "./controls.js";
import { field, showDialog, tickBox } from "./dialog.js";

function askForKey() {
  const input = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const remember = h("input", { type: "checkbox", checked: true });
  async function submit() {
    const key = input.value.trim();
    if (!/^[ -~]+$/.test(key)) throw new Error("A key has only ASCII characters.");
    setApiKey(key, remember.checked);
    const refused = await request("GET", "props").then(
      () => false,
      (error) => error.status === 401,
    );
    if (!refused) return refreshServer();
    setApiKey("");
    input.select();
    throw new Error("The server does not accept that key.");
  }
  const why = apiKey() ? "The stored key is no longer accepted." : "This server is protected.";
  showDialog({
    title: "Enter the API key",
    content: [
      h("p", {}, `${why} Enter a key that Quoll was started with.`),
      field("API key", input),
      tickBox(remember, "Remember it in this browser"),
    ],
    action: "Unlock",
    submit,
  });
}

function banner() {
  switch (server.connection) {
    case "starting":
      return h(
        "div",
        { class: "callout note", role: "status" },
        spinner(),
        h("p", {}, "Quoll is starting, and loading its model…"),
      );
    case "locked":
      return callout("note", "This server needs its API key.", button("Enter the key", askForKey));
    case "failing":
      return callout("error", `${server.fault} This page keeps trying.`);
    default:
      return undefined;
  }
}

export function connectionBanner() {
  const element = h("div", { class: "banner" });
  let previous = server.connection;
  serverChanged.listen(() => {
    patch(element, banner());
    if (server.connection === "locked" && previous !== "locked") askForKey();
    previous = server.connection;
  });
  return element;
}
