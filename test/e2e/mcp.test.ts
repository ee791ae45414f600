import { once } from 'node:events'
import http from 'node:http'
import { text as readAll } from 'node:stream/consumers'
import { Client, StreamableHTTPClientTransport } from '@modelcontextprotocol/client'
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio'
import { beforeAll, expect, onTestFinished, test } from 'vitest'
import { LIMITS } from '../../protocol/limits.ts'
import { cliEnvironment } from './clients.ts'
import { expectTraced, useConnectedPlatform, webServer } from './internet.ts'
import { CATNAP, failure, LONG, sh } from './platform.ts'

const platform = useConnectedPlatform()
const PNG = 'iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=='
const MAX_REPLY_BYTES = LIMITS.mcpTextBytes + 500

const overHttp = (key = platform.apiKey) =>
  new StreamableHTTPClientTransport(new URL('/mcp', platform.url), {
    requestInit: { headers: { Authorization: `Bearer ${key}` } },
  })
const overStdio = (env) =>
  new StdioClientTransport({ command: CATNAP, args: ['mcp'], env: { ...cliEnvironment(platform), ...env } })

async function connect(transport, mode = 'legacy') {
  const client = new Client({ name: 'tests', version: '1' }, { versionNegotiation: { mode } })
  await client.connect(transport)
  const call = (name, input) => client.callTool({ name, arguments: input }, { timeout: 280_000 })
  const textOf = async (isError, name, input) => {
    const result = await call(name, input)
    const text = result.content.map((each) => each.text ?? '').join('')
    expect(result.isError ?? false, text).toBe(isError)
    expect(Buffer.byteLength(text)).toBeLessThan(MAX_REPLY_BYTES)
    return text
  }
  return Object.assign(client, { call, text: textOf.bind(null, false), refusal: textOf.bind(null, true) })
}

async function connectForTest(...options) {
  const client = await connect(...options)
  onTestFinished(() => client.close())
  return client
}

const sandbox = 'work'
let [mcp, native] = []
const exec = (command, more) => mcp.text('exec', { sandbox, command, ...more })

beforeAll(async () => {
  mcp = await connect(overHttp())
  const made = await mcp.text('create_sandbox', {
    name: sandbox,
    memoryMiB: 256,
    env: { WHO: 'me' },
    allowedHosts: ['api.test', 'npm'],
  })
  native = await platform.catnap.sandboxes.get(JSON.parse(made).id)
  return () => mcp.close()
})

test.each([
  ['HTTP', 'legacy'],
  ['HTTP', 'auto'],
  ['stdio', 'legacy'],
  ['stdio', 'auto'],
])('over %s, with %s negotiation, described tools wake a sandbox', async (way, mode) => {
  const client = await connectForTest(way === 'HTTP' ? overHttp() : overStdio(), mode)
  expect(client.getNegotiatedProtocolVersion() >= '2026').toBe(mode === 'auto')
  const { tools } = await client.listTools()
  expect(
    tools.filter(({ description, annotations }) => description.length > 50 && 'readOnlyHint' in annotations),
  ).toHaveLength(14)
  await native.standby({ tier: 'disk' })
  const list = async () => JSON.parse(await client.text('list_sandboxes', {})).sandboxes
  await expect.poll(list).toMatchObject([{ name: sandbox, state: 'standby' }])
  expect(await client.text('exec', { sandbox, command: 'echo $WHO; exit 3' })).toBe('me\n[Exit code 3]')
})

test('long output shows its ends, and says how to get all the rest', async () => {
  const shown = await exec(`seq -f 'é%g' 9000`)
  expect(shown).toMatch(/^é1\n[^]*é9000\n\[Exit code 0\]$/)
  const [hint, processId, first] = /\n\[\d+ bytes are left out.*"(\w+)" and offset (\d+).*\n/.exec(shown)
  let whole = shown.slice(0, shown.indexOf(hint))
  for (let offset = first; offset;) {
    const page = await mcp.text('read_output', { sandbox, processId, offset: Number(offset) })
    offset = /offset (\d+) to go on/.exec(page)?.[1]
    whole += page.slice(0, page.lastIndexOf('['))
    if (offset && Buffer.byteLength(whole) > offset) whole = whole.slice(0, -1)
  }
  expect(whole).toBe(Array.from({ length: 9000 }, (_, index) => `é${index + 1}\n`).join(''))
})

test('an unfinished command goes on through a standby, unless it has a timeout', async () => {
  const begun = await exec('until [ -e go ]; do sleep 0.1; done; echo went', { waitSeconds: 0 })
  const [, processId] = /^\[Still running, as pid \d+.*"(\w+)" and offset 0/.exec(begun)
  await native.standby({ tier: 'disk' })
  await mcp.text('write_file', { sandbox, path: 'go', content: '' })
  expect(await mcp.text('read_output', { sandbox, processId, offset: 0, waitSeconds: 100 })).toBe('went\n[Exit code 0]')
  expect(await exec('sleep 600', { timeoutSeconds: 0.5 })).toBe('[Killed at its timeout]')
})

test('a wait of more than a minute ends at its time', LONG, async () => {
  const startedMs = Date.now()
  expect(await exec('sleep 3600', { waitSeconds: 65 })).toMatch(/^\[Still running/)
  // A floor, which no machine's speed can break.
  expect(Date.now() - startedMs).toBeGreaterThan(64_000)
})

test('a paused sandbox says so, and can be resumed', async () => {
  await native.pause()
  expect(await mcp.refusal('exec', { sandbox, command: 'true' })).toMatch(/^wrong_state.*paused/)
  await mcp.text('resume_sandbox', { sandbox })
  expect(await exec('true')).toBe('[Exit code 0]')
})

test('code keeps its variables, and gives images, errors and a file for what is too long', async () => {
  const chart = `import base64\nclass Chart:\n  def _repr_png_(self): return base64.b64decode("${PNG}")\nprint("drawn"); Chart()`
  const image = { type: 'image', mimeType: 'image/png', data: PNG }
  expect((await mcp.call('run_code', { sandbox, code: chart })).content).toEqual([
    { type: 'text', text: 'drawn' },
    image,
  ])
  await native.standby()
  const many = await mcp.call('run_code', { sandbox, code: `display(*[Chart()] * ${LIMITS.mcpImages + 1})` })
  expect(many.content).toHaveLength(1 + LIMITS.mcpImages)
  const fileIn = (text) => /It is in (\S+),/.exec(text)[1]
  expect((await mcp.call('read_file', { sandbox, path: fileIn(many.content[0].text) })).content).toEqual([image])

  const long = await mcp.text('run_code', { sandbox, code: 'print("x" * 50_000); 1 / 0' })
  expect(long).toContain('[ZeroDivisionError: division by zero]')
  expect(await native.files.readText(fileIn(long))).toMatch(/^x{50000}\n/)
})

test('a file is read in pages, and edits that come at once all take effect or change nothing', async () => {
  const path = 'notes/a "b".txt'
  const content = Array.from({ length: 5000 }, (_, line) => `猫 ${line}.\n`).join('')
  await mcp.text('write_file', { sandbox, path, content })
  const edit = (oldText, newText, more) => ({ sandbox, path, oldText, newText, ...more })
  const lines = [1000, 2000, 3000, 4000]
  await Promise.all(lines.map((line) => mcp.text('edit_file', edit(`猫 ${line}.`, `$& ${line}`))))
  expect(await mcp.refusal('edit_file', edit('猫', 'cat'))).toMatch(/more than one place/)
  expect(await mcp.refusal('edit_file', edit('dog', 'cat'))).toMatch(/does not have the text/)
  expect(await mcp.text('edit_file', edit('猫', '犬', { replaceAll: true }))).toMatch(/4996 places/)

  let whole = ''
  for (let offset = '0'; offset;) {
    const [page, hint] = (await mcp.call('read_file', { sandbox, path, offset: Number(offset) })).content
    whole += page.text
    offset = hint && /offset (\d+)/.exec(hint.text)[1]
  }
  expect(whole).toBe(content.replaceAll(/猫 ([1-4]000)\./g, (_, line) => `$& ${line}`).replaceAll('猫', '犬'))
  expect(await mcp.text('read_file', { sandbox, path: 'go' })).toBe('[The file is empty]')
  expect(await mcp.refusal('read_file', { sandbox, path: '/bin/sh' })).toMatch(/neither text nor an image/)
  expect(await mcp.refusal('read_file', { sandbox, path: 'none' })).toMatch(/^file_not_found/)
  await expectTraced(native, { type: 'file', op: 'edit', path })
})

test('a rollback brings back files and a server, which its preview shows', async () => {
  await exec('mkdir site; cd site; echo good >index.html; python3 -m http.server 8000', { waitSeconds: 0 })
  await sh(native, 'until (: </dev/tcp/127.0.0.1/8000) 2>/dev/null; do sleep 0.2; done')
  const url = new URL(JSON.parse(await mcp.text('create_preview', { sandbox, port: 8000 })).url)
  await mcp.text('checkpoint', { sandbox, name: 'good' })
  await exec('rm -r site; pkill python3')
  expect(JSON.parse(await mcp.text('list_checkpoints', { sandbox })).checkpoints).toMatchObject([{ name: 'good' }])
  await mcp.text('rollback', { sandbox, checkpoint: 'good' })
  const visit = async (search) =>
    (await once(http.get(`${platform.url}/${search}`, { headers: { host: url.host } }), 'response'))[0]
  expect([await readAll(await visit(url.search)), (await visit('')).resume().statusCode]).toEqual(['good\n', 401])
})

test('its policy holds, and its trace has what was done', async () => {
  const server = await webServer(undefined, { secure: false })
  const output = await exec(`curl -s ${server.url('api.test')} ${server.url('other.test')}`)
  expect(output).toMatch(/^hello.*refused by/)
  await expectTraced(native, { type: 'egress.denied', host: 'other.test' })
  await expectTraced(native, { type: 'process', cmd: expect.stringContaining('curl -s') })
})

test('invariant 6: no tool reaches another project, a viewer only lists, and a quota holds', async () => {
  const stranger = await connectForTest(overHttp((await platform.project({ maxSandboxes: 1 })).apiKey))
  const viewer = await connectForTest(overHttp((await platform.catnap.keys.create({ role: 'viewer' })).apiKey))
  const valid = {
    command: 'true',
    code: '1',
    path: 'a',
    content: '',
    oldText: 'a',
    newText: '',
    port: 80,
    checkpoint: 'good',
    processId: `pr${'a'.repeat(20)}`,
  }
  const { tools } = await mcp.listTools()
  for (const { name, inputSchema } of tools.filter((each) => each.inputSchema.required?.includes('sandbox'))) {
    const inputFor = (reference) => ({
      ...Object.fromEntries(inputSchema.required.map((field) => [field, valid[field]])),
      sandbox: reference,
    })
    for (const reference of [sandbox, native.id])
      expect(await stranger.refusal(name, inputFor(reference)), name).toMatch(/^not_found/)
    expect((await viewer.call(name, inputFor(sandbox))).content[0].text.startsWith('forbidden'), name).toBe(
      name !== 'list_checkpoints',
    )
  }
  expect(await viewer.refusal('create_sandbox', {})).toMatch(/^forbidden/)
  expect(await stranger.refusal('create_sandbox', { checkpoint: 'good' })).toMatch(/^checkpoint_not_found/)
  const { id } = JSON.parse(await stranger.text('create_sandbox', { memoryMiB: 256 }))
  expect(await stranger.refusal('create_sandbox', { memoryMiB: 256 })).toMatch(/^quota_exceeded/)
  await stranger.text('delete_sandbox', { sandbox: id })
  expect(JSON.parse(await stranger.text('list_sandboxes', {})).sandboxes).toEqual([])
})

test('a misspelt field, a wrong key and a platform that is down are each named', async () => {
  expect(await mcp.refusal('create_sandbox', { allowedHost: [] })).toMatch(/allowedHost/)
  expect(await platform.api('POST', '/mcp', {}, { key: null })).toMatchObject(failure(401, 'unauthenticated'))
  await expect(connect(overStdio({ CATNAP_API_KEY: 'catnap_wrong' }))).rejects.toThrow(/unknown or was revoked/)
  await expect(connect(overStdio({ CATNAP_API_KEY: 'k', CATNAP_URL: 'http://127.0.0.1:2' }))).rejects.toThrow(
    /127.0.0.1:2 did not answer.*ECONNREFUSED/,
  )
})
