import fs from 'node:fs'
import http from 'node:http'
import path from 'node:path'
import { text as readText } from 'node:stream/consumers'
import { expect, test } from 'vitest'
import { cliEnvironment, outputOf, runProgram } from '../e2e/clients.ts'
import { gitServer } from '../e2e/git-server.ts'
import { useConnectedPlatform, webServer } from '../e2e/internet.ts'
import { CATNAP, sh, SMALL, untilFile } from '../e2e/platform.ts'
import { busyboxLayer, folder, INSECURE, layer, privateFront, push, REGISTRY, useRegistry } from '../e2e/registry.ts'
import { writeFiles } from '../folders.ts'

const platform = useConnectedPlatform(() => ['--sweep-seconds', '1'])
useRegistry(platform)
const FROM = `FROM ${REGISTRY}/busybox`

async function build(settings) {
  let log = ''
  const onLog = (text) => (log += text)
  const template = await platform.catnap.templates
    .build({ ...SMALL, ...INSECURE, ...settings }, { onLog })
    .catch((error) => error.template ?? Promise.reject(error))
  return { ...template, log }
}

async function from(settings, more = {}) {
  const { state, error, id } = await build(settings)
  expect({ state, error }).toEqual({ state: 'ready', error: null })
  return platform.sandbox({ template: id, ...more })
}

const listed = async () => Array.fromAsync(platform.catnap.sandboxes.list(), ({ info }) => info.name)

test('a build that fails gives its line and output, and leaves nothing behind', async () => {
  const dockerfile = `${FROM} AS tools\nRUN true\n\n# A comment\n${FROM}\nCOPY --from=tools /etc/group /\nRUN echo about to \\\n  fail >&2; exit 3`
  const { state, error } = await build({ name: 'broken', dockerfile })
  expect([state, error]).toEqual([
    'failed',
    {
      line: 7,
      message: expect.stringMatching(/^Dockerfile, line 7: "RUN echo.*exit status 3/),
      output: expect.stringMatching(/^about to fail/),
    },
  ])
  await expect(platform.sandbox({ template: 'broken' })).rejects.toMatchObject({
    status: 409,
    message: expect.stringMatching(/line 7/),
  })

  const dying = await build({
    name: 'broken',
    image: `${REGISTRY}/busybox`,
    start: 'echo no database; exit 2',
    readyPort: 80,
  })
  expect(dying.error).toMatchObject({ message: expect.stringContaining('exited with status 2'), output: 'no database' })
  expect((await build({ name: 'broken', image: `${REGISTRY}/missing` })).error.message).toMatch(/manifest unknown/)

  const { templates } = platform.catnap
  const { id } = await templates.begin({
    name: 'broken',
    dockerfile: `${FROM}\nRUN echo waiting; sleep 999`,
    ...INSECURE,
  })
  for await (const text of templates.logs(id)) if (/^waiting/m.test(text)) break
  await templates.delete('broken')
  await expect.poll(listed).toEqual([])
  await expect.poll(() => platform.stored()).toEqual([])
  expect([fs.readdirSync(platform.hostPath('sandboxes')), await Array.fromAsync(templates.list())]).toEqual([[], []])
})

test("a folder's multi-stage Dockerfile gives a server that is up, and its ENV, WORKDIR and USER hold everywhere", async () => {
  const dockerfile = `${FROM} AS making
RUN cat /proc/sys/kernel/random/uuid >/made
${FROM}
COPY --from=making /made /made
ENV GREETING="hello there" PATH=/opt/bin:/bin
RUN mkdir -p /srv/app /run/app && chown app /srv/app /run/app
WORKDIR /srv/app
COPY . .
USER app
EXPOSE 80
CMD echo "$GREETING $PWD $(id -un) $(cat /proc/sys/kernel/random/uuid)" >index.html; echo $$ >/run/app/pid; \\
  exec httpd -f -p 80
`
  const files = {
    Dockerfile: dockerfile,
    '.dockerignore': '\uFEFFsecret\r\nDockerfile\r\nlogs\r\n!logs/kept\r\n',
    secret: '',
    'logs/gone': '',
    'logs/kept': '',
    page: 'one',
  }
  const project = writeFiles(path.join(platform.scratch, 'My Web'), files)
  const catnap = (...args) => runProgram(CATNAP, ['template', ...args], { cwd: project, env: cliEnvironment(platform) })
  const flags = ['--insecure-registry', REGISTRY, '--memory', '256', '--disk', '1g']
  const first = await catnap('build', ...flags)
  expect(first, first.stderr).toMatchObject({
    status: 0,
    stdout: 'my-web:1\n',
    stderr: expect.not.stringContaining('Using cache'),
  })

  const [one, two] = [await platform.sandbox({ template: 'my-web' }), await platform.sandbox({ template: 'my-web' })]
  const visit = async ({ previews }) => {
    const { host, port } = new URL((await previews.create({ port: 80, public: true })).url)
    return readText(await new Promise((resolve) => http.get({ host: '127.0.0.1', port, headers: { host } }, resolve)))
  }
  const page = await visit(one)
  expect([page, await visit(two)]).toEqual([
    expect.stringMatching(/^hello there \/srv\/app app [0-9a-f-]{36}\n$/),
    page,
  ])
  expect((await one.processes.list()).map(({ info }) => info.service)).toEqual(['start'])
  const whereAmI = 'echo "$GREETING $PWD $(id -un) $PATH"'
  expect(await sh(one, whereAmI)).toBe('hello there /srv/app app /opt/bin:/bin')
  expect((await outputOf(await one.processes.start(whereAmI, { pty: true }))).text).toBe(
    'hello there /srv/app app /opt/bin:/bin\r\n',
  )
  expect(await sh(one, 'find . -type f | sort | xargs')).toBe('./.dockerignore ./index.html ./logs/kept ./page')
  expect(String(Buffer.from(await one.files.read('page')))).toBe('one')

  writeFiles(project, { Dockerfile: `\uFEFF${dockerfile.replaceAll('\n', '\r\n')}` })
  expect((await catnap('build', ...flags, '--tag', 'windows')).stderr.match(/Using cache/g)).toHaveLength(9)
  const { templates } = platform.catnap
  expect((await templates.get('my-web:windows')).digest).toBe((await templates.get('my-web:1')).digest)

  writeFiles(project, { page: 'three' })
  expect((await catnap('build', ...flags)).stdout).toBe('my-web:3\n')
  const three = await platform.sandbox({ template: 'my-web' })
  expect([three.info.templateVersion, await sh(three, 'cat page /made')]).toEqual([
    3,
    `three${await sh(one, 'cat /made')}`,
  ])
  await templates.tag('my-web', 'latest', 1)
  const larger = await platform.sandbox({ template: 'my-web', memoryMiB: 384 })
  expect([larger.info.templateVersion, await visit(larger)]).toEqual([1, expect.stringMatching(/^hello there/)])
  expect((await catnap('list', 'my-web')).stdout).toMatch(
    /my-web +3 +- +ready.*\nmy-web +2 +windows .*\nmy-web +1 +latest /,
  )

  expect((await catnap('rm', 'my-web')).status).toBe(0)
  await one.standby({ tier: 'archive' })
  expect(await visit(one)).toBe(page)
  await one.resume({ boot: true })
  expect([await visit(one), await sh(one, 'cat page'), one.info.templateVersion]).toEqual([
    expect.stringMatching(/^hello there/),
    'one',
    1,
  ])
  await expect(platform.sandbox({ template: 'my-web' })).rejects.toMatchObject({
    status: 404,
    code: 'template_not_found',
  })
})

test("a private image's layers show as Docker would show them, and its secret stays out of the builder", async () => {
  const lower = layer([
    folder('data'),
    { path: 'data/deleted' },
    folder('data/replaced'),
    { path: 'data/replaced/old' },
    { path: 'data/owned', content: 'mine', uid: 1234, gid: 4321, mode: 0o640 },
    { path: 'data/linked', type: 'Link', linkpath: 'data/owned', uid: 1234, gid: 4321, mode: 0o640 },
    { path: 'data/setuid', mode: 0o4755, content: 'x' },
  ])
  const upper = layer([
    folder('data'),
    { path: 'data/.wh.deleted' },
    folder('data/replaced'),
    { path: 'data/replaced/.wh..wh..opq' },
    { path: 'data/replaced/new' },
  ])
  const digest = await push('layers:1', [busyboxLayer(), lower, upper], { User: '5000:6000' })
  const front = await privateFront('me:the-password')
  await platform.catnap.secrets.set('registry', { value: 'the-password', hosts: ['private-registry.test'] })
  const sandbox = await from({
    name: 'layers',
    image: `${front}/layers:1@${digest}`,
    registries: { [front]: { username: 'me', secret: 'registry' } },
  })
  expect(await sh(sandbox, 'id; cd /data; ls replaced; stat -c "%n %u:%g %a %h" *')).toBe(
    'uid=5000 gid=6000\nnew\nlinked 1234:4321 640 2\nowned 1234:4321 640 2\nreplaced 0:0 755 2\nsetuid 0:0 4755 1',
  )
  const server = await webServer(undefined, { secure: false })
  expect(await sh(sandbox, `wget -qO- ${server.url('site.test')}`)).toBe('hello')
  expect(platform.filesWith('the-password')).toEqual([])
  await expect(sandbox.code.run('1')).rejects.toMatchObject({
    status: 400,
    message: expect.stringMatching(/no program "python3"/),
  })

  await platform.catnap.drives.create({ name: 'shared' })
  const mounted = await platform.sandbox({ template: 'layers', mounts: [{ drive: 'shared', path: '/shared' }] })
  expect(await sh(mounted, 'echo kept >/shared/file; cat /shared/file')).toBe('kept')
})

test('an image of one program and no shell works, from a git context, through a restart of the Worker', async () => {
  const { url, commit } = await gitServer(platform)
  commit({
    'ci/Dockerfile': `${FROM} AS tools\nRUN echo waiting; sleep 5; cat /proc/sys/kernel/random/uuid\nFROM scratch\nCOPY --from=tools /bin/busybox /busybox\nCOPY note /`,
    note: 'from git',
  })
  const { templates } = platform.catnap
  const { id } = await templates.begin({
    name: 'bare',
    dockerfile: { path: 'ci/Dockerfile' },
    context: { git: { url } },
    ...SMALL,
    ...INSECURE,
  })
  for await (const text of templates.logs(id)) if (/^waiting/m.test(text)) break
  await platform.killWorker()
  let log = ''
  await templates.wait(id, { onLog: (text) => (log += text) })
  expect([log.match(/^waiting$/gm), log.match(/^[0-9a-f-]{36}$/gm).length]).toEqual([['waiting'], 1])
  const sandbox = await platform.sandbox({ template: 'bare' })
  expect(await sh(sandbox, ['/busybox', 'cat', 'note'])).toBe('from git')
  await expect(sandbox.exec('true')).rejects.toMatchObject({ status: 400, message: expect.stringMatching(/no shell/) })
})

test('a devcontainer.json with comments and trailing commas gives the same template, and a warning for what is ignored', async () => {
  const clean = {
    build: { dockerfile: 'Dockerfile', args: { FLAVOUR: 'mint' } },
    features: { 'ghcr.io/devcontainers/features/go:1': {} },
    containerEnv: { SITE: 'http://example.com/*x*/' },
    remoteEnv: { PATH: '${containerEnv:PATH}:${containerWorkspaceFolder}/bin' },
    remoteUser: 'app',
    postCreateCommand: { note: 'echo "$(id -un) $SITE" >created' },
    postStartCommand: ['sh', '-c', 'cat /flavour >started'],
  }
  const context = {
    files: { '.devcontainer/Dockerfile': `${FROM}\nARG FLAVOUR\nRUN echo $FLAVOUR >/flavour`, README: 'mine\n' },
  }
  const first = await build({ name: 'dev', devcontainer: JSON.stringify(clean), context })
  const untidy = `\uFEFF// For the team\r\n${JSON.stringify(clean, null, 2).replaceAll(/(?<![{[,])\n/g, ', /* last */\r\n')}`
  const second = await build({ name: 'dev', devcontainer: untidy, context })
  expect(first).toMatchObject({
    state: 'ready',
    error: null,
    warnings: [expect.stringContaining('"features"')],
    log: expect.stringContaining('"features"'),
  })
  expect([second.digest, second.warnings]).toEqual([first.digest, first.warnings])
  expect(
    await sh(await platform.sandbox({ template: 'dev' }), 'pwd; id -un; echo ${PATH##*:}; cat README created started'),
  ).toBe('/workspaces/dev\napp\n/workspaces/dev/bin\nmine\napp http://example.com/*x*/\nmint')
  const { url, commit } = await gitServer(platform)
  commit({ Dockerfile: FROM })
  const failing = await build({
    name: 'dev',
    devcontainer: `{\n"build": {"dockerfile": "../Dockerfile", "context": ".."},\n"onCreateCommand": "ls -d .git; false"\n}`,
    context: { git: { url } },
  })
  expect(failing.error).toMatchObject({ line: 3, output: expect.stringMatching(/^\.git/) })
})

test('FROM catnap/base extends the built-in image, and the start command has the network and a readiness check', async () => {
  const server = await webServer(undefined, { secure: false })
  const sandbox = await from(
    {
      name: 'extended',
      dockerfile: 'FROM catnap/base\nRUN id -un >/built-by && rm /usr/bin/less',
      start: `curl -fsS ${server.url('site.test')} >fetched.tmp; mv fetched.tmp fetched; sleep infinity`,
      readyCommand: 'test -e fetched',
    },
    { network: { default: 'deny' } },
  )
  expect(await sh(sandbox, 'cat /built-by; id -un; pwd; sudo id -un; command -v less docker git; cat fetched')).toBe(
    'root\nuser\n/home/user\nroot\n/usr/bin/git\nhello',
  )
  expect((await sandbox.code.run('6 * 7')).results).toEqual([{ 'text/plain': '42' }])
  expect(server.requests).toHaveLength(1)

  const services = [{ name: 'start', cmd: 'touch mine; sleep infinity' }]
  const replaced = await platform.sandbox({ template: 'extended', services })
  await untilFile(replaced, 'mine')
  await sh(replaced, 'rm mine fetched')
  await replaced.resume({ boot: true })
  await untilFile(replaced, 'mine')
  expect([await sh(replaced, 'ls'), server.requests.length]).toEqual(['mine', 1])
})
