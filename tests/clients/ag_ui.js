// Takes a URL and a list of turns, and prints what AG-UI's own client makes of each.
import { HttpAgent } from "@ag-ui/client";

const [url, turns] = process.argv.slice(2);
const agent = new HttpAgent({ url, headers: { Authorization: "Bearer t0ken" } });
const seen = [];
let interrupts = [];
for (const { say, answer } of JSON.parse(turns)) {
  const events = [];
  const status = answer === undefined ? "cancelled" : "resolved";
  const resume = interrupts.map(({ id }) => ({ interruptId: id, status, payload: answer }));
  if (say) agent.addMessage({ id: `user-${seen.length}`, role: "user", content: say });
  await agent.runAgent(resume.length ? { resume } : {}, { onEvent: ({ event }) => void events.push(event) });
  interrupts = events.at(-1).outcome?.interrupts ?? [];
  seen.push(structuredClone({ events, messages: agent.messages, state: agent.state }));
}
console.log(JSON.stringify(seen));
