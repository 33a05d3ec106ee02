// What both pages use. The key comes from the address, in place of a real sign-in.
const headers = { Authorization: `Bearer ${location.hash.slice(1)}` };

export async function request(path, body) {
  const response = await fetch(path, body ? { method: "POST", headers, body: JSON.stringify(body) } : { headers });
  if (response.ok) return response;
  const { detail } = await response.json();
  throw new Error(Array.isArray(detail) ? detail[0].msg : detail);
}

// An EventSource cannot send a key.
export async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read; !(read = await reader.read()).done; ) {
    const blocks = (rest + read.value).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) {
      const [, name, data] = block.match(/event: (.*)\ndata: (.*)/) ?? [];
      if (name) yield [name, JSON.parse(data)];
    }
  }
}

export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className, dir: "auto" });
  made.append(...children);
  return made;
}

export function tell(text) {
  document.querySelector("[role=status]").textContent = text;
}

export const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));
