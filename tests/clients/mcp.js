// Takes a URL and a tool's name, and prints its result once MCP's own client has held it to the tool's schema.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const [url, name] = process.argv.slice(2);
const client = new Client({ name: "test", version: "1" });
await client.connect(new StreamableHTTPClientTransport(new URL(url)));
await client.listTools();
console.log(JSON.stringify((await client.callTool({ name, arguments: {} })).structuredContent));
await client.close();
