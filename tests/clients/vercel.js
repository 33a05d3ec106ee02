// Takes a base URL and a message, and prints what the Vercel AI SDK makes of the answer, with its default retries.
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { generateText } from "ai";

const [baseURL, prompt] = process.argv.slice(2);
const model = createOpenAICompatible({ name: "flock", baseURL, apiKey: "t0ken" })("desk");
const outcome = await generateText({ model, prompt }).then(
  ({ text }) => ({ text }),
  ({ statusCode }) => ({ statusCode }),
);
console.log(JSON.stringify(outcome));
