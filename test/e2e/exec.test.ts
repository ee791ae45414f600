import fs from 'node:fs'
import os from 'node:os'
import { beforeAll, describe, expect, test } from 'vitest'
import { failure, LONG, sh, SMALL, untilFile, usePlatform } from './platform.ts'

const platform = usePlatform()
let sandbox
let route
beforeAll(async () => {
  sandbox = await platform.catnap.sandboxes.create({ ...SMALL, idleSeconds: 600, env: { A: 'sandbox', B: 'sandbox' } })
  route = `/v1/sandboxes/${sandbox.id}/exec`
})

test('invariant 1: a command runs under another kernel, with no network card and none of the files of the host', async () => {
  const [bootId, release, cards] = (
    await sh(
      sandbox,
      'cat /proc/sys/kernel/random/boot_id; uname -r; ls -d /sys/class/net/*/device 2>/dev/null | wc -l',
    )
  ).split('\n')
  expect(bootId).not.toBe(fs.readFileSync('/proc/sys/kernel/random/boot_id', 'utf8').trim())
  expect(release).toMatch(/cloud-amd64$/)
  expect(cards).toBe('0')
  expect((await sandbox.exec(['test', '-e', import.meta.filename])).exitCode).toBe(1)
  expect(await sh(sandbox, 'uname -n')).not.toBe(os.hostname())
})

test('the base image has the tools that it promises', LONG, async () => {
  const versions =
    'bash --version; ls --version; ps --version; sudo true; git --version; curl --version; pip --version; npm --version'
  expect(
    await sh(sandbox, `set -e; { ${versions}; } >/dev/null; test -s /etc/ssl/certs/ca-certificates.crt; node -p 6*7`),
  ).toBe('42')
})

test('a result has both outputs and the exit status', async () => {
  expect(await sandbox.exec('echo out; echo err >/dev/stderr; exit 3')).toEqual({
    exitCode: 3,
    signal: null,
    reason: 'exited',
    stdout: 'out\n',
    stderr: 'err\n',
    truncated: false,
    processId: expect.stringMatching(/^pr[a-z0-9]{20}$/),
    durationMs: expect.any(Number),
  })
  expect(await sandbox.exec('kill -TERM $$')).toMatchObject({ exitCode: null, signal: 'SIGTERM', reason: 'signaled' })
})

test('an array is run as it is, with no shell', async () => {
  const words = ['$HOME', 'a b', '"; ls', '*', '', '-n', '猫\n']
  expect((await sandbox.exec(['printf', '[%s]', ...words])).stdout).toBe(words.map((word) => `[${word}]`).join(''))
})

test('user, folder, variables and input are as asked', async () => {
  expect(await sh(sandbox, 'echo $(whoami) $PWD $HOME $A $B', { env: { B: 'call' } })).toBe(
    'user /home/user /home/user sandbox call',
  )
  expect(await sh(sandbox, 'echo $(id -u) $PWD', { user: 'root', cwd: '/tmp' })).toBe('0 /tmp')
  expect(await sh(sandbox, 'cat')).toBe('')
  expect(await sh(sandbox, 'wc -c', { stdin: 'é'.repeat(2 << 20) })).toBe(String(4 << 20))
  expect(await sh(sandbox, 'echo ignored', { stdin: 'x'.repeat(1 << 20) })).toBe('ignored')
  expect(await sh(sandbox, `echo ${'x'.repeat(129_000)} | wc -c`)).toBe('129001')
})

test('output is lossy UTF-8, cut at 1 MiB', async () => {
  expect(
    (await sandbox.exec(String.raw`printf '\xef\xbb\xbf\xf0\x9f'; sleep 0.2; printf '\x90\x88 \xff\0'`)).stdout,
  ).toBe('\uFEFF🐈 \uFFFD\0')
  const { stdout, stderr, truncated, exitCode } = await sandbox.exec('head -c 3M /dev/zero; head -c 3M /dev/zero >&2')
  expect([stdout.length, stderr.length, truncated, exitCode]).toEqual([1 << 20, 1 << 20, true, 0])
})

test.each([
  [{ cmd: ['no-such-program'] }, /no program "no-such-program"/],
  [{ cmd: ['/etc/passwd'] }, /permission denied/],
  [{ cmd: 'true', cwd: '/nowhere' }, /cwd "\/nowhere"/],
  [{ cmd: 'true', user: 'stranger' }, /no user "stranger"/],
  [{ cmd: '' }, /cmd/],
  [{ cmd: [] }, /cmd/],
  [{ cmd: 'a\0b' }, /cmd.*NUL/],
  [{ cmd: 'x'.repeat(131_000) }, /cmd.*130000 bytes/],
  [{ cmd: 'true', timeoutSeconds: 0 }, /timeoutSeconds/],
  [{ cmd: 'true', timeout: 5 }, /unknown field "timeout"/],
])('a command that cannot start is a 400 with the cause, not an exit status (%#)', async (body, message) => {
  expect(await platform.api('POST', route, body)).toMatchObject(failure(400, 'invalid_request', message))
})

test('a command that leaves a child returns at once, and the child lives and may write', async () => {
  await sh(sandbox, '(until [ -e go ]; do sleep 0.1; done; head -c 1M /dev/zero; echo $? >w; mv w wrote) &')
  await sandbox.files.write('go', '')
  await untilFile(sandbox, 'wrote')
  expect(await sh(sandbox, 'cat wrote')).toBe('0')
})

test('a timeout kills the whole tree, a child under setsid too, and keeps the output', async () => {
  const result = await sandbox.exec('setsid sleep 777 & (sleep 777 &); echo begun; trap "" TERM; sleep 777', {
    timeoutSeconds: 3,
  })
  expect(result).toMatchObject({ reason: 'timeout', exitCode: null, signal: 'SIGKILL', stdout: 'begun\n' })
  expect((await sandbox.exec(['pgrep', '-fx', 'sleep 777'])).stdout).toBe('')
})

test("a client's disconnect kills nothing", async () => {
  const abort = new AbortController()
  const cut = sandbox.exec('touch begun; until [ -e carry-on ]; do sleep 0.1; done; touch ended', {
    signal: abort.signal,
  })
  await untilFile(sandbox, 'begun')
  abort.abort()
  await expect(cut).rejects.toThrow(/abort/)
  await sandbox.files.write('carry-on', '')
  await untilFile(sandbox, 'ended')
})

test('sudo can be forbidden, and allowed again', async () => {
  const restricted = await platform.sandbox({ sudo: false })
  expect((await restricted.exec('sudo true')).exitCode).toBe(1)
  await restricted.update({ sudo: true })
  expect(await sh(restricted, 'sudo id -u')).toBe('0')
})

describe('the agent outlives a command that', () => {
  test('runs out of memory', async () => {
    expect(await sandbox.exec(['tail', '/dev/zero'])).toMatchObject({ reason: 'oom', exitCode: null })
    expect(await sandbox.exec('kill -KILL $$')).toMatchObject({ reason: 'signaled' })
  })

  test('fills the disk', async () => {
    const own = await platform.sandbox()
    expect((await own.exec('fallocate -l 2G big; cat /dev/zero >rest')).stderr).toMatch(/No space left/)
    await expect(own.files.write('more', Buffer.alloc(8 << 20))).rejects.toMatchObject({ code: 'disk_full' })
    await own.standby({ tier: 'disk' })
    expect(await sh(own, 'rm big rest; echo fine >more; cat more; ls -A | grep catnap || true')).toBe('fine')
  })

  test('forks without end', LONG, async () => {
    const own = await platform.sandbox()
    const bomb =
      'import os, time\ntry:\n  while True: os.fork() or os.execv("/bin/sleep", ["sleep", "999"])\nexcept OSError as error: print(error)'
    expect((await own.exec(['python3', '-c', bomb])).stdout).toMatch(/temporarily unavailable/)
    expect(await sh(own, 'echo alive')).toBe('alive')
  })

  test('signals every process as root', async () => {
    const own = await platform.sandbox()
    await own.exec('for name in TERM INT HUP QUIT KILL USR1 PIPE; do kill -$name 1; done; kill -KILL -1', {
      user: 'root',
    })
    expect(await sh(own, 'echo alive')).toBe('alive')
    expect((await own.refresh()).generation).toBe(1)
  })
})

describe('invariant 5: an idempotency key', () => {
  const withKey = (key, body) => platform.api('POST', route, body, { headers: { 'Idempotency-Key': key } })

  test('joins a call that is under way, and later returns its result without a wake', async () => {
    const body = { cmd: 'echo $RANDOM$RANDOM | tee -a keyed; sleep 1' }
    const replies = await Promise.all(Array.from({ length: 8 }, () => withKey('once', body)))
    await sandbox.standby()
    replies.push(await withKey('once', body))
    expect((await sandbox.refresh()).state).toBe('standby')
    for (const reply of replies) expect(reply).toMatchObject({ status: 200, body: replies[0].body })
    expect(await sandbox.files.readText('keyed')).toBe(replies[0].body.stdout)
  })

  test('returns a result that is larger than a row of storage', async () => {
    const body = { cmd: 'head -c 1M /dev/zero; echo $RANDOM$RANDOM >&2' }
    const first = await withKey('large', body)
    await sandbox.standby({ tier: 'disk' })
    expect((await withKey('large', body)).bytes.equals(first.bytes)).toBe(true)
  })

  test('is a 409 with another body, but not with the same one written differently', async () => {
    await withKey('same', '{"cmd":"true","env":{"X":"1","Y":"2"}}')
    expect((await withKey('same', '{ "env": {"Y":"2","X":"1"}, "cmd": "true" }')).status).toBe(200)
    expect(await withKey('same', { cmd: 'false' })).toMatchObject(failure(409, 'idempotency_conflict'))
  })
})

test('invariant 9: past its limit of calls a sandbox refuses clearly, and then works again', LONG, async () => {
  const own = await platform.sandbox({ memoryMiB: 512 })
  const post = () => platform.api('POST', `/v1/sandboxes/${own.id}/exec`, { cmd: ['sleep', '999'] })
  const replies = []
  for (let count = 0; count < 210; count++)
    post().then(
      (reply) => replies.push(reply),
      () => {},
    )
  await expect.poll(() => replies.filter(({ status }) => status === 429).length).toBe(10)
  expect(replies[0]).toMatchObject(failure(429, 'sandbox_busy', /200 commands/))
  expect(replies[0].headers.get('retry-after')).toBe('1')
  await own.files.write('still-works', 'yes')
  await own.delete()
  await expect.poll(() => replies.length).toBe(210)
})
