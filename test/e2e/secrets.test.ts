import { execFileSync, spawn } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import fs from 'node:fs'
import path from 'node:path'
import zlib from 'node:zlib'
import { beforeAll, describe, expect, test } from 'vitest'
import { WebSocketServer } from 'ws'
import { createAuthority } from '../../protocol/certificates.ts'
import { cliEnvironment, outputOf, runProgram } from './clients.ts'
import { curl, expectTraced, statuses, traceOf, trusting, useConnectedPlatform, webServer } from './internet.ts'
import { CATNAP, failure, LONG, sh, SMALL } from './platform.ts'

const platform = useConnectedPlatform()
const newValue = () => `sk-$&/${randomBytes(16).toString('hex')}`
const VALUE = newValue()
const PLACEHOLDER = 'catnap_secret_key_placeholder'
const injecting = (host, name = 'key') => ({
  host,
  action: 'allow',
  headers: { Authorization: `Bearer {{secret.${name}}}` },
})
const bearer = (url, token = PLACEHOLDER) => ['-H', `Authorization: Bearer ${token}`, url]
const authorizations = ({ requests }) => requests.map(({ headers }) => headers.authorization)
let sandbox

beforeAll(async () => {
  await platform.catnap.secrets.set('key', { value: VALUE, hosts: ['api.test', '*.git.test'] })
  sandbox = await platform.catnap.sandboxes.create({ ...SMALL, idleSeconds: 600, secrets: { KEY: 'key' } })
})

test('invariant 7: the origin gets the secret, which is in no snapshot, disk, trace, log or reply', async () => {
  const server = await webServer(({ url, headers }, response) => {
    if (url === '/moved') return response.writeHead(302, { Location: server.url('other.test') }).end()
    const echo = JSON.stringify(headers)
    response.setHeader('X-Echo', headers.authorization ?? '')
    if (url === '/zipped') return response.setHeader('Content-Encoding', 'gzip').end(zlib.gzipSync(echo))
    const half = echo.indexOf(VALUE) + 12
    response.write(echo.slice(0, half), () => setTimeout(() => response.end(echo.slice(half)), 100))
  })
  const own = await trusting(
    await platform.sandbox({ secrets: { KEY: 'key' }, network: { record: true, rules: [injecting('api.test')] } }),
  )
  const calls = ['/', '/zipped'].map((rest) => ['-i', '--compressed', ...bearer(server.url('api.test', rest), 'mine')])
  const masked = {
    status: 200,
    body: expect.stringMatching(new RegExp(`X-Echo: Bearer \\*{${VALUE.length}}.*"Bearer \\*+"`, 's')),
  }
  expect(await curl(own, ...calls)).toEqual([masked, masked])
  expect(await statuses(own, ['--location-trusted', ...bearer(server.url('api.test', '/moved'))])).toEqual([200])
  expect(authorizations(server)).toEqual([...Array(3).fill(`Bearer ${VALUE}`), `Bearer ${PLACEHOLDER}`])

  // What the guest does hold is found, which shows that the search can see into its memory and disk.
  const marker = randomBytes(16).toString('hex')
  await sh(own, `echo ${marker} | rev >on-disk; echo ${marker} >/dev/shm/in-memory`)
  await own.standby({ tier: 'disk' })
  await expectTraced(own, { type: 'egress.allowed', secrets: ['key'] })
  const replies = [
    await traceOf(own),
    await own.network.recording(),
    await own.refresh(),
    await platform.catnap.secrets.list(),
  ]
  expect(JSON.stringify(replies)).not.toContain(VALUE.slice(6))
  const holding = (text, folder) => runProgram('grep', ['-rlaF', text, folder], {}).then(({ stdout }) => stdout)
  for (const text of [marker, Array.from(marker).toReversed().join('')])
    expect(await holding(text, platform.folderOf(own))).not.toBe('')
  expect(await holding(VALUE.slice(6), platform.home)).toBe('')
})

describe('a placeholder', () => {
  test("is swapped in the secret's headers, Basic included, and stays as it is anywhere else", async () => {
    const server = await webServer(({ headers }, response) => response.end(headers.authorization))
    expect(await sh(sandbox, 'echo $KEY')).toBe(PLACEHOLDER)
    const everywhere = ['-H', `X-Api-Key: ${PLACEHOLDER}`, '-H', `X-Other: ${PLACEHOLDER}`, '-d', PLACEHOLDER]
    const [, basic] = await curl(
      sandbox,
      [...everywhere, ...bearer(server.url('api.test', `/${PLACEHOLDER}?key=${PLACEHOLDER}`))],
      ['-u', `me:${PLACEHOLDER}`, server.url('a.git.test')],
    )
    const [{ url, body, headers }] = server.requests
    expect([url, String(body)]).toEqual([`/${PLACEHOLDER}?key=${PLACEHOLDER}`, PLACEHOLDER])
    expect(headers).toMatchObject({ 'x-api-key': VALUE, 'x-other': PLACEHOLDER })
    expect(authorizations(server)).toEqual([`Bearer ${VALUE}`, `Basic ${btoa(`me:${VALUE}`)}`])
    expect(basic.body).toMatch(/^Basic \*+$/)
  })

  test('and a rule send nothing without verified TLS, or when SNI and Host differ', async () => {
    await sandbox.network.set({ rules: [injecting('api.test')] })
    const [plain, secure] = [await webServer(undefined, { secure: false }), await webServer()]
    const impostor = await webServer(undefined, { issuer: await createAuthority('of an impostor') })
    const replies = await curl(
      sandbox,
      bearer(plain.url('api.test')),
      ['-H', 'Host: other.test', ...bearer(secure.url('api.test'))],
      ['--connect-to', '::api.test:', '-H', 'Host: api.test', ...bearer(secure.url('other.test'))],
      ['--request-target', 'https://other.test/', ...bearer(secure.url('api.test'))],
      impostor.url('api.test'),
    )
    expect(replies.map(({ status }) => status)).toEqual([200, 200, 200, 200, 502])
    expect(replies.at(-1).body).toContain('could not be verified')
    expect([plain, secure, impostor].flatMap(authorizations)).toEqual(Array(4).fill(`Bearer ${PLACEHOLDER}`))
  })

  test('means nothing in a sandbox that was not given it, and neither does a secret in another project', async () => {
    const server = await webServer()
    const own = await platform.sandbox({ network: { record: true } })
    await curl(own, bearer(server.url('api.test')))
    await own.update({ secrets: { OTHER: 'key' } })
    await sh(own, `curl -sS -H "Authorization: $OTHER" ${server.url('api.test')}`)
    expect(authorizations(server)).toEqual([`Bearer ${PLACEHOLDER}`, VALUE])
    const { catnap } = await platform.project()
    expect(await catnap.secrets.list()).toEqual([])
    await expect(catnap.sandboxes.create({ secrets: { KEY: 'key' } })).rejects.toThrow(/no secret "key"/)
  })
})

test('a rotation, an expiry and a delete hold for the next request', async () => {
  const { secrets } = platform.catnap
  const [server, hosts, values] = [await webServer(), ['api.test'], [newValue(), newValue()]]
  const cli = (input) =>
    runProgram(CATNAP, ['secret', 'set', 'turning', '--host', 'api.test'], { input, env: cliEnvironment(platform) })
  expect(await cli(`\uFEFF${values[0]}\r\n`)).toMatchObject({ status: 0, stdout: '' })
  await sandbox.network.set({ rules: [injecting('api.test', 'turning')] })
  const call = async () => (await curl(sandbox, server.url('api.test')))[0]
  await call()
  await secrets.set('turning', { value: values[1], hosts })
  await call()
  await secrets.set('turning', { value: values[1], hosts, expiresAt: new Date(Date.now() + 2000).toISOString() })
  await expect.poll(call).toEqual({ status: 403, body: expect.stringContaining('"turning" has expired') })
  await secrets.delete('turning')
  expect((await call()).body).toContain('does not exist')
  expect(authorizations(server).slice(0, 2)).toEqual(values.map((value) => `Bearer ${value}`))
})

test('a secret that cannot work is refused, and its value is not quoted', async () => {
  const put = (name, body) =>
    platform.api('PUT', `/v1/secrets/${name}`, { value: 'hidden', hosts: ['a.test'], ...body })
  for (const [reply, message] of [
    [await put('a', { value: 'hidden\n' }), /^value: .*line break/],
    [await put('a', { hosts: ['*'] }), /hosts.0/],
    [await put('a', { hosts: [] }), /at least one/],
    [await put('A_b', {}), /^name: /],
    [
      await platform.api('PUT', `/v1/sandboxes/${sandbox.id}/network`, { rules: [injecting('evil.test')] }),
      /only to api.test/,
    ],
    [await platform.api('PATCH', `/v1/sandboxes/${sandbox.id}`, { env: { KEY: 'hidden' } }), /both env and secrets/],
  ]) {
    expect(reply).toMatchObject(failure(400, 'invalid_request', message))
    expect(String(reply.bytes)).not.toContain('hidden')
  }
})

test('a stream and a WebSocket pass piece by piece, with secrets going in and masks coming out', LONG, async () => {
  await sandbox.network.set({ rules: [injecting('api.test')] })
  let events
  const server = await webServer((_, response) =>
    (events = response.writeHead(200, { 'Content-Type': 'text/event-stream' })).flushHeaders(),
  )
  const reader = await sandbox.processes.start(['curl', '-sN', server.url('api.test')])
  await expect.poll(() => events).toBeDefined()
  // It ends as the secret begins, and must arrive all the same.
  events.write('data: ask')
  await expect.poll(async () => (await outputOf(reader, { follow: false })).text).toBe('data: ask')
  events.end()

  new WebSocketServer({ server, perMessageDeflate: { threshold: 0 } }).on('connection', (socket, { headers }) =>
    socket.on('message', (message) =>
      socket.send(Buffer.concat([Buffer.from(`${headers.authorization} got `), message].flat()), { binary: false }),
    ),
  )
  const script = `const socket = new WebSocket('${server.url('api.test').replace('https', 'wss')}')
    let left = 2
    socket.onopen = () => socket.send('s')
    socket.onmessage = ({ data }) => (console.log(data), --left ? socket.send('sk') : process.exit())`
  const stars = '*'.repeat(VALUE.length)
  expect(await sh(sandbox, ['node', '--experimental-websocket', '-e', script])).toBe(
    `Bearer ${stars} got s\nBearer ${stars} got sk`,
  )
})

describe('real clients, unconfigured', () => {
  test('curl, Python with strict validation, Node, and sudo trust an opened connection', LONG, async () => {
    await sandbox.network.set({ rules: [injecting('api.test')] })
    const server = await webServer()
    const url = server.url('api.test')
    const python = `import ssl, urllib.request as r
c = ssl.create_default_context(); c.verify_flags |= ssl.VERIFY_X509_STRICT; print(r.urlopen('${url}', context=c).read().decode())`
    expect(await sh(sandbox, ['python3', '-c', python])).toBe('hello')
    expect(await sh(sandbox, ['node', '-e', `fetch('${url}').then((reply) => reply.text()).then(console.log)`])).toBe(
      'hello',
    )
    expect(await sh(sandbox, ['sudo', 'curl', '-sS', url])).toBe('hello')
    expect(authorizations(server)).toEqual(Array(3).fill(`Bearer ${VALUE}`))
  })

  test('git clones and pushes with a placeholder as its password, and shows why it is refused', LONG, async () => {
    using folder = fs.mkdtempDisposableSync(path.join(platform.scratch, 'git-'))
    const git = (...args) => String(execFileSync('git', ['-C', folder.path, ...args], { stdio: 'pipe' }))
    git('init', '--bare', '--initial-branch=main')
    const server = await webServer(({ url, method, headers, body }, response) => {
      if (headers.authorization !== `Basic ${btoa(`me:${VALUE}`)}`)
        return response.writeHead(401, { 'WWW-Authenticate': 'Basic' }).end()
      const [service] = /(upload|receive)-pack/.exec(url)
      const isList = method === 'GET'
      response.setHeader('Content-Type', `application/x-git-${service}-${isList ? 'advertisement' : 'result'}`)
      const banner = `# service=git-${service}\n`
      if (isList) response.write(`${(banner.length + 4).toString(16).padStart(4, '0')}${banner}0000`)
      const child = spawn('git', [service, '--stateless-rpc', ...(isList ? ['--advertise-refs'] : []), folder.path])
      child.stdin.on('error', () => {}).end(body)
      child.stdout.pipe(response)
    })
    await sandbox.network.set({ default: 'deny', rules: [{ host: '*.git.test', action: 'allow' }] })
    const remote = server.url('me:$KEY@code.git.test', '/repo.git')
    const commit = 'git -c user.name=a -c user.email=a@a.test commit -qm one'
    await sh(
      sandbox,
      `git clone -q ${remote} a; cd a; head -c 2M /dev/urandom >big; git add big; ${commit}; git push -q origin HEAD:main`,
    )
    expect(git('cat-file', '-s', 'main:big')).toBe('2097152\n')
    await sh(sandbox, `git clone -q ${remote} b && cmp a/big b/big`)
    expect((await sandbox.exec('git clone https://github.com/some/repo')).stderr).toMatch(
      /remote: catnap: .*github.com:443 is refused/,
    )
  })

  test('npm and pip install through their presets from registries that want a key', LONG, async () => {
    const own = await platform.sandbox({ memoryMiB: 512 })
    const wheel = `import zipfile
with zipfile.ZipFile('w.zip', 'w') as z:
    z.writestr('tiny.py', 'print("from pip")')
    z.writestr('tiny-1.0.dist-info/METADATA', 'Metadata-Version: 2.1\\nName: tiny\\nVersion: 1.0\\n')
    z.writestr('tiny-1.0.dist-info/WHEEL', 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n')
    z.writestr('tiny-1.0.dist-info/RECORD', '')`
    await sh(own, ['python3', '-c', wheel])
    await own.files.write('package/package.json', '{"name":"tiny","version":"1.0.0"}')
    await own.files.write('package/index.js', 'console.log("from npm")')
    await sh(own, 'tar czf p.tgz package; rm -r package')
    const files = {
      '/tiny.tgz': await own.files.read('p.tgz'),
      '/tiny-1.0-py3-none-any.whl': await own.files.read('w.zip'),
    }
    const server = await webServer(({ url, headers }, response) => {
      if (headers.authorization !== `Bearer ${VALUE}`) return response.writeHead(401).end()
      const version = {
        name: 'tiny',
        version: '1.0.0',
        dist: { tarball: server.url('registry.npmjs.org', '/tiny.tgz') },
      }
      const link = `<a href="${server.url('files.pythonhosted.org', '/tiny-1.0-py3-none-any.whl')}">tiny</a>`
      if (url === '/simple/tiny/') return response.setHeader('Content-Type', 'text/html').end(link)
      response.end(
        files[url] ??
          JSON.stringify({ name: 'tiny', 'dist-tags': { latest: '1.0.0' }, versions: { '1.0.0': version } }),
      )
    })
    await platform.catnap.secrets.set('registry', {
      value: VALUE,
      hosts: ['registry.npmjs.org', 'pypi.org', '*.pythonhosted.org'],
    })
    const headers = { Authorization: 'Bearer {{secret.registry}}' }
    await own.network.set({
      default: 'deny',
      rules: ['npm', 'pypi'].map((preset) => ({ preset, action: 'allow', headers })),
    })
    const npm = `npm install --silent --no-audit --registry ${server.url('registry.npmjs.org')} tiny && node -r tiny -e 0`
    expect(await sh(own, npm)).toBe('from npm')
    expect(await sh(own, `pip install -q -i ${server.url('pypi.org', '/simple')} tiny && python3 -m tiny`)).toBe(
      'from pip',
    )
  })
})

describe('record and replay', () => {
  test('a replay gives the same replies in order with no server, and blocks what was not recorded', LONG, async () => {
    const binary = randomBytes(100_000)
    let count = 0
    const server = await webServer(({ url, body }, response) => {
      if (url === '/binary') return response.end(binary)
      if (url === '/huge') return response.end(Buffer.alloc(5 << 20))
      response.writeHead(201, { 'Set-Cookie': 'session=private', 'X-Count': ++count }).end(`${count} é ${body}`)
    })
    const url = (rest) => server.url('api.test', rest)
    const calls = [
      bearer(url('/count'), 'a-plain-token'),
      url('/count'),
      ['-d', 'a', url('/post?q=1')],
      ['-d', 'b', url('/post?q=1')],
    ]
    await sandbox.network.set({ record: true })
    const live = await curl(sandbox, ...calls)
    await sh(sandbox, `curl -sS -o /dev/null ${url('/binary')} -o /dev/null ${url('/huge')}`)
    const har = await sandbox.network.recording()
    expect(har.log).toMatchObject({
      version: '1.2',
      entries: { length: 6, 2: { request: { postData: { text: 'a' } } } },
    })
    expect(JSON.stringify(har)).not.toMatch(/a-plain-token|session=private/)
    expect(await platform.catnap.recordings.set('run', har)).toMatchObject({ name: 'run', entries: 6 })

    const rules = [
      { host: 'live.test', action: 'allow' },
      { host: '*', action: 'replay', recording: 'run' },
    ]
    const again = await platform.sandbox({ network: { rules } })
    const connections = server.sockets.length
    expect(await curl(again, calls[0], calls[1], calls[3], calls[2], calls[1])).toEqual(
      [0, 1, 3, 2, 1].map((index) => live[index]),
    )
    await sh(again, `curl -sSo binary ${url('/binary')}`)
    expect(binary.equals(await again.files.read('binary'))).toBe(true)
    expect(await curl(again, url('/new'), ['-d', 'c', url('/post?q=1')], url('/huge'))).toEqual(
      ['is not in', 'has another body', 'too large'].map((words) => ({
        status: 403,
        body: expect.stringContaining(words),
      })),
    )
    await expectTraced(again, { type: 'egress.denied', path: '/new', unrecorded: true })
    expect(server.sockets).toHaveLength(connections)
    expect(await statuses(again, ['-k', server.url('live.test')])).toEqual([201])

    await sandbox.network.clearRecording()
    expect((await sandbox.network.recording()).log.entries).toEqual([])
    await platform.catnap.recordings.delete('run')
    expect((await curl(again, url('/count')))[0]).toEqual({
      status: 502,
      body: expect.stringContaining('no recording "run"'),
    })
  })
})
