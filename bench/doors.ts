// The same work through our SDK, E2B's and an MCP client, in one sandbox.
import { randomBytes } from 'node:crypto'
import { Client, StreamableHTTPClientTransport } from '@modelcontextprotocol/client'
import { Sandbox as E2bSandbox } from 'e2b'
import { toE2bKey } from '../protocol/e2b.ts'
import type { Sandbox } from '../sdk/index.ts'
import { type Bench, onPlatform, rest, ROUNDS_PER_TRANSFER, run } from './bench.ts'
import type { Samples } from './samples.ts'

const LARGE_BYTES = 64 << 20

type Calls = Record<string, () => Promise<unknown>>

async function timeEach(samples: Samples, calls: Calls, prepare: () => Promise<unknown> = rest): Promise<void> {
  for (const [name, call] of Object.entries(calls)) {
    await prepare()
    await samples.time(name, call)
  }
}

async function timeLargeFile(samples: Samples, ours: Sandbox, e2b: E2bSandbox): Promise<void> {
  const content = new Uint8Array(randomBytes(LARGE_BYTES))
  const calls = {
    '64 MiB in': () => ours.files.write('large', content),
    '64 MiB in, E2B': () => e2b.files.write('large', content.buffer),
    '64 MiB out': () => ours.files.read('large'),
    '64 MiB out, E2B': () => e2b.files.read('large', { format: 'bytes' }),
  }
  await timeEach(samples, calls, () => run(ours, 'sync'))
}

export function measureDoors(bench: Bench): Promise<void> {
  const { samples } = bench.report
  return onPlatform(bench, {}, async ({ catnap, client: { url, apiKey } }) => {
    const options = { apiUrl: url, sandboxUrl: url, apiKey: toE2bKey(apiKey), timeoutMs: 3_600_000 }
    const e2b = await E2bSandbox.create('base', options)
    const ours = await catnap.sandboxes.get(e2b.sandboxId)
    const mcp = new Client({ name: 'bench', version: '1' })
    const requestInit = { headers: { Authorization: `Bearer ${apiKey}` } }
    await mcp.connect(new StreamableHTTPClientTransport(new URL('/mcp', url), { requestInit }))
    const tool = async (name: string, input: object): Promise<void> => {
      const { isError, content } = await mcp.callTool({ name, arguments: { sandbox: ours.id, ...input } })
      if (isError) throw new Error(`the tool ${name} failed: ${JSON.stringify(content)}`)
    }
    await ours.files.write('small', 'text')
    const signedUrl = await e2b.downloadUrl('small')

    const lives = {
      'create and delete': async () => (await catnap.sandboxes.create({})).delete(),
      'create and delete, E2B': async () => (await E2bSandbox.create('base', options)).kill(),
    }
    const calls = {
      // E2B's clients start each command in a login shell.
      'login shell': () => run(ours, ['/bin/bash', '-l', '-c', 'true']),
      'login shell, E2B': () => e2b.commands.run('true'),
      command: () => run(ours, 'true'),
      'command, MCP': () => tool('exec', { command: 'true' }),
      'small read': () => ours.files.readText('small'),
      'small read, E2B': () => e2b.files.read('small'),
      'small read, signed URL': async () => {
        if ((await (await fetch(signedUrl)).text()) !== 'text') throw new Error('a signed URL did not give its file')
      },
      'small read, MCP': () => tool('read_file', { path: 'small' }),
    }
    for (let round = 0; round < bench.rounds; round++) {
      await timeEach(samples, calls)
      if (round % 5 === 0) await timeEach(samples, lives, () => rest('restore'))
      if (round % ROUNDS_PER_TRANSFER === 0) await timeLargeFile(samples, ours, e2b)
    }
    await mcp.close()
  })
}
