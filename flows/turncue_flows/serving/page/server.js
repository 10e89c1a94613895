// The server's two ways in, with each refusal as a sentence that says what to do.

const UNREACHABLE = "The server cannot be reached, or is full. Check that it is running, and try again.";

export class TokenError extends Error {
  constructor(token) {
    super(token
      ? "The server did not accept that token. Enter the one in its TURNCUE_TOKEN, and press Enter."
      : "This server needs a token. Enter it, and press Enter.");
  }
}

// The token's UTF-8 bytes, one to a character, as btoa and headers take them.
const bytesOf = token => String.fromCharCode(...new TextEncoder().encode(token));

// Gives the open socket and the model's name. Aborting `signal` gives up on a socket that is not ready yet.
export function openStream(options, token, signal) {
  const url = new URL("v1/stream", location.href.replace(/^http/, "ws"));
  url.search = new URLSearchParams({ ...options, encoding: "float32", frames: true, capture: false });
  const offered = btoa(bytesOf(token)).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
  const socket = new WebSocket(url, ["turncue", `bearer.${offered}`]);
  const giveUp = () => socket.close();
  signal.addEventListener("abort", giveUp);
  return new Promise((resolve, reject) => {
    socket.onclose = () => reject(new Error(UNREACHABLE));
    socket.onmessage = ({ data }) => {
      const greeting = JSON.parse(data);
      signal.removeEventListener("abort", giveUp);
      if (greeting.type === "ready") resolve({ socket, model: greeting.model });
      else if (greeting.message.includes("token")) reject(new TokenError(token));
      else reject(new Error(`The server refused: ${greeting.message}.`));
    };
  });
}

// The file goes as it is and under its name, so the server hears exactly what `turncue detect` would.
export async function detectFile(file, query, token, signal) {
  const body = new FormData();
  body.append("file", file);
  const headers = token ? { Authorization: `Bearer ${bytesOf(token)}` } : {};
  const response = await fetch(`v1/detect?${query}`, { method: "POST", body, headers, signal }).catch(() => {
    throw new Error(`${file.name} was not sent. ${UNREACHABLE}`);
  });
  if (response.status === 401) throw new TokenError(token);
  const answer = await response.json().catch(() => {
    throw new Error(`${file.name}: no whole answer came from the server (status ${response.status}). Try again.`);
  });
  if (!response.ok) throw new Error(`${file.name}: ${answer.message}`);
  return answer;
}
