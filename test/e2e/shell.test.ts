// The commands of the CLI that stream, through real pipes and a real pseudo-terminal.
import { execFileSync, spawn } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import fs from 'node:fs'
import path from 'node:path'
import { beforeAll, expect, onTestFinished, test } from 'vitest'
import { cliEnvironment, newScreen, runProgram } from './clients.ts'
import { CATNAP, LONG, sh, SMALL, usePlatform } from './platform.ts'

const platform = usePlatform()
const SIZE = '--memory 256mb --disk 1g'
const local = (name) => path.join(platform.scratch, name)
let sandbox
beforeAll(async () => {
  sandbox = await platform.catnap.sandboxes.create({ ...SMALL, idleSeconds: 600, name: 'box' })
})

const options = () => ({
  cwd: platform.scratch,
  env: { ...cliEnvironment(platform), SHELL: '/bin/bash', PATH: `${path.dirname(CATNAP)}:${process.env.PATH}` },
})
const bash = (script, input) => runProgram('bash', ['-o', 'pipefail', '-c', script], { ...options(), input })
const otherSandboxes = async () =>
  (await Array.fromAsync(platform.catnap.sandboxes.list())).filter(({ id }) => id !== sandbox.id)

async function succeed(script, input) {
  const { status, stdout, stderr } = await bash(script, input)
  expect({ status, stderr }).toEqual({ status: 0, stderr: '' })
  return stdout.trim()
}

/** Runs a command in a terminal of 40×120 that `script` makes, and then shows its status and if the modes are back. */
function inTerminal(cmd) {
  const name = local(`tty-${randomBytes(4).toString('hex')}`)
  const steps = `tty >${name}; stty rows 40 cols 120; modes=$(stty -g); ${cmd}; status=$?; [ $modes = $(stty -g) ] && echo "restored, status $status"`
  const child = spawn('script', ['--quiet', '--flush', '--command', steps, '/dev/null'], options())
  onTestFinished(() => void child.kill())
  const screen = newScreen()
  child.stdout.on('data', (chunk) => screen.write(chunk))
  return Object.assign(screen, {
    type: (keys) => child.stdin.write(keys),
    prompts: (count) =>
      expect.poll(() => screen.lines().filter((line) => /user@.*\$/.test(line)).length).toBeGreaterThanOrEqual(count),
    setWindow: (rows, cols) =>
      execFileSync('stty', ['-F', fs.readFileSync(name, 'utf8').trim(), 'rows', rows, 'cols', cols]),
  })
}

test('create --connect gives a real shell: raw keys, Ctrl-C, window changes, detach, scrollback and exit status', async () => {
  const first = inTerminal(`catnap sandbox create --name mine ${SIZE} --connect`)
  await first.prompts(1)
  first.type('stty size\r')
  await first.shows('40 120')
  first.type('echo ready; read -sn1 key; echo "got $key"\r')
  await first.shows('ready')
  first.type('k')
  await first.shows('got k')
  first.type(String.raw`stty -opost; printf 'ab\ncd\r\n'; stty opost` + '\r')
  await first.shows('  cd')
  first.type('sh -c "echo sleeping; exec sleep 999"\r')
  await first.shows('sleeping')
  first.type('\x03')
  await first.prompts(5)
  first.type('echo "ended with $?"\r')
  await first.shows('ended with 130')
  first.setWindow('30', '100')
  first.type('until [ "$(stty size)" = "30 100" ]; do sleep 0.1; done; kept=yes; echo resized\r')
  await first.shows('resized')
  first.type('\x1d')
  await first.shows('restored, status 0')

  await succeed('catnap sandbox standby mine --tier disk')
  const second = inTerminal(/catnap sandbox connect mine pr\w+/.exec(first.lines().join('\n'))[0])
  await second.shows('ended with 130')
  const watcher = inTerminal('catnap sandbox connect mine --read-only')
  await watcher.shows('resized')
  watcher.type('kept=no\r')
  second.type('echo "kept $kept at $(stty size)"\r')
  await watcher.shows('kept yes at 40 120')
  second.type('exit 42\r')
  await Promise.all([second.shows('restored, status 42'), watcher.shows('restored, status 42')])
  await succeed('catnap sandbox rm mine')
})

test('connect --last joins the newest terminal, and run -t gives its command one', async () => {
  await succeed('catnap sandbox process start -t box -- \'read word; echo "heard $word"; exit 9\'')
  const joined = inTerminal('catnap sandbox connect box --last')
  joined.type('hello\r')
  await joined.shows('heard hello')
  await joined.shows('restored, status 9')

  const ran = inTerminal(`catnap sandbox run ${SIZE} -t -- 'stty size; exit 5'`)
  await ran.shows('40 120')
  await ran.shows('restored, status 5')
  expect(await otherSandboxes()).toEqual([])
})

test('run creates a sandbox, streams, exits with the status and deletes it', LONG, async () => {
  fs.writeFileSync(
    local('.env'),
    '\uFEFF# settings\r\nexport A="two\\nlines"\r\nB=file\r\nNODE_OPTIONS=--require=/only/in/the/sandbox\r\n',
  )
  const script = 'echo "$A $B $(nproc)"; head -c 2 | od -An -tx1; echo oops >&2; exit 7'
  const ran = bash(
    `catnap sandbox run --memory 512mb --cpus 1 --ephemeral-fs --env-file .env --env B=flag -i -- sh -c '${script}'`,
    Buffer.of(0xff, 0),
  )
  await expect
    .poll(otherSandboxes, { interval: 20 })
    .toMatchObject([{ info: { memoryMiB: 512, ephemeral: true, env: ['A', 'B', 'NODE_OPTIONS'] } }])
  expect(await ran).toMatchObject({ status: 7, stdout: 'two\nlines flag 1\n ff 00\n', stderr: 'oops\n' })
  expect(await otherSandboxes()).toEqual([])
})

test('run leaves no sandbox after a signal, a closed pipe or a command that cannot start', async () => {
  const child = spawn(
    CATNAP,
    ['sandbox', 'run', ...SIZE.split(' '), '--', 'trap "exit 3" INT; echo begun; while :; do sleep 0.1; done'],
    options(),
  )
  await once(child.stdout, 'data')
  child.kill('SIGINT')
  expect(await once(child, 'exit')).toEqual([3, null])
  expect(await bash(`catnap sandbox run ${SIZE} -- yes | head -1`)).toMatchObject({
    status: 141,
    stdout: 'y\n',
    stderr: '',
  })
  expect(await bash('catnap sandbox run rm -i precious')).toMatchObject({
    status: 125,
    stderr: expect.stringMatching(/then --/),
  })
  expect(await bash(`catnap sandbox run ${SIZE} -- no-such program`)).toMatchObject({
    status: 125,
    stderr: expect.stringMatching(/no-such/),
  })
  expect(await bash('catnap sandbox run --env-file <(printf "A=1\nsecret words") -- true')).toMatchObject({
    status: 125,
    stderr: expect.stringMatching(/^(?!.*secret).*line 2/),
  })
  expect(await otherSandboxes()).toEqual([])
})

test('cp copies files and folders both ways, and shows a bar on a terminal', LONG, async () => {
  await succeed(
    String.raw`mkdir -p from/{empty,node_modules,'a b'}; cd from; echo x >$'-odd\n猫 %#?'; echo y >@at; head -c 9M /dev/urandom >big; chmod 751 big; ln -s /etc/hostname link; touch node_modules/no`,
  )
  const screen = inTerminal('catnap sandbox cp from box:work --exclude node_modules')
  await screen.shows('restored, status 0')
  expect(screen.lines()[0]).toMatch(/^\[#+\] 100% +9\.0 MiB .*\/s$/)
  await succeed('rm -r from/node_modules; catnap sandbox cp box:work back; diff -r --no-dereference from back')
  await succeed('catnap sandbox cp from/big box:work/empty; catnap sandbox cp box:work/empty/big .; cmp big from/big')
  expect(await succeed('stat -c %a big back/big | xargs')).toBe('751 751')
  expect(await bash('catnap sandbox cp box:missing big')).toMatchObject({
    status: 1,
    stderr: expect.stringMatching(/missing/),
  })
  await succeed('mkdir outside planted; ln -s ../outside planted/work')
  expect((await bash('catnap sandbox cp box:work planted')).stderr).toMatch(/planted.work is a link/)
  expect((await bash('catnap sandbox cp from back')).stderr).toMatch(/SANDBOX:PATH/)
})

test('processes, services, leases, tokens and file tools have commands', LONG, async () => {
  const id = await succeed('catnap sandbox process start box -- "tr a-z A-Z; exit 6"')
  expect(await succeed('catnap sandbox process list box')).toMatch(new RegExp(`${id} +\\d+ +running`))
  await succeed(`catnap sandbox process stdin box ${id} --eof`, 'quiet')
  expect(await bash(`catnap sandbox process wait box ${id}`)).toMatchObject({ status: 6, stdout: 'exited 6\n' })
  expect(await succeed(`catnap sandbox process logs box ${id} --tail-bytes 3`)).toBe('IET')
  expect(await bash('catnap sandbox connect box', 'echo from a script; exit 2')).toMatchObject({
    status: 2,
    stdout: 'from a script\n',
  })

  expect(await succeed('catnap sandbox exec -t box -- tty')).toMatch(/^.dev.pts/)

  await succeed('catnap sandbox service set box idle -- "echo up; sleep 999"')
  expect(await succeed('catnap sandbox service wait box idle')).toBe('ready')
  await expect.poll(() => succeed('catnap sandbox service logs box idle')).toBe('up')
  await succeed('catnap sandbox lease release box $(catnap sandbox lease take box --seconds 60)')
  expect(JSON.parse(await succeed('catnap sandbox token box --json'))).toMatchObject({
    access: 'read',
    sandboxId: sandbox.id,
  })

  await sh(sandbox, 'echo needle >hay')
  await succeed('catnap sandbox files mv box hay stack/hay; catnap sandbox files chmod box 600 stack/hay')
  expect(await succeed('catnap sandbox files stat box stack/hay')).toMatch(/mode +0600/)
  expect(await succeed('catnap sandbox files search box needle stack')).toBe('hay:1:needle')
})

test('processes, services and leases are shown and ended by commands', LONG, async () => {
  const id = await succeed('catnap sandbox process start box -- sleep 999')
  await succeed(`catnap sandbox process kill box ${id} --signal TERM`)
  expect(await bash(`catnap sandbox process wait box ${id}`)).toMatchObject({ status: 143 })
  expect(JSON.parse(await succeed(`catnap sandbox process get box ${id} --json`))).toMatchObject({ signal: 'SIGTERM' })
  await succeed(`catnap sandbox process rm box ${id}`)
  await expect(sandbox.processes.get(id)).rejects.toMatchObject({ code: 'result_expired' })

  const { processId } = await sandbox.services.set('again', { cmd: ['sleep', '999'] })
  expect(JSON.parse(await succeed('catnap sandbox service restart box again --json')).processId).not.toBe(processId)
  expect(await succeed('catnap sandbox service list box')).toMatch(/^again /m)
  await succeed('catnap sandbox service rm box again')
  expect((await sandbox.services.list()).map(({ name }) => name)).not.toContain('again')

  const lease = await sandbox.leases.take({ seconds: 600, reason: 'a build' })
  expect(await succeed('catnap sandbox lease list box')).toMatch(new RegExp(`${lease.id} .*a build`))
})

test('files watch prints each change until its folder is gone, and glob finds what mkdir made', async () => {
  await succeed('catnap sandbox files mkdir box seen/inner')
  expect(await succeed("catnap sandbox files glob box 'in*' seen")).toBe('inner')
  const watching = inTerminal('catnap sandbox files watch box seen')
  await watching.shows('Watching.')
  await sh(sandbox, 'touch seen/inner/new')
  await watching.shows('created inner/new')
  await sh(sandbox, 'rm -r seen')
  await watching.shows('restored, status 0')
})
