// The pages about the ways in: the API, the SDK, the CLI and others' clients.
import { Client, StreamableHTTPClientTransport } from '@modelcontextprotocol/client'
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio'
import { expect } from 'vitest'
import { blockWith, fill } from './blocks.ts'

async function expectTools(transport) {
  const client = new Client({ name: 'reader', version: '1' })
  await client.connect(transport)
  const { tools } = await client.listTools().finally(() => client.close())
  expect(tools.length).toBeGreaterThan(0)
}

export default {
  'README.md': {
    'npm install': 'test/long/install.test.ts runs it, in an empty folder',
    'answer.py': async (reader, text) => expect(await reader.program(text)).toBe('42\n\n'),
  },

  'docs/api.md': {
    async 'uname -a'(reader, text) {
      expect(await reader.sh(`eval "$(catnap env)"\n${text}`)).toMatch(/"stdout": ?"Linux /)
    },
  },

  'docs/sdk.md': {
    getOrCreate: async (reader, text) => expect(await reader.program(text)).toMatch(/^(review-42\n)?$/),
  },

  'docs/cli.md': {
    async '--env-file'(reader, text) {
      reader.write({ '.env': 'MODE=strict\n' })
      expect(await reader.sh(text)).toBe('42\n')
    },
  },

  'docs/e2b.md': {
    'catnap env': async (reader, text) =>
      expect(await reader.sh(`${text}\necho $E2B_API_URL`)).toBe(`${reader.platform.url}\n`),
    async "from 'e2b'"(reader, text) {
      expect(await reader.program(text, blockWith('docs/e2b.md', 'catnap env'))).toMatch(/^\d+\.\d+\./)
    },
  },

  'docs/mcp.md': {
    'claude mcp add': "it needs Claude Code, and gives it the next block's command",
    '"command"': ({ env }, text) =>
      expectTools(new StdioClientTransport({ ...JSON.parse(text).mcpServers.catnap, env })),
    async '"headers"'({ platform }, text) {
      const { url, headers } = JSON.parse(fill(text, { KEY: platform.apiKey })).mcpServers.catnap
      await expectTools(new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers } }))
    },
  },
}
