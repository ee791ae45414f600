import type { Command } from 'commander'

export function addMcpCommand(program: Command): void {
  program
    .command('mcp')
    .description("serve the platform's MCP tools over stdio, for a client that starts this command")
    // Loaded late, since the MCP SDK would slow every other command's start.
    .action(async () => (await import('../mcp-bridge.ts')).bridge())
}
