import { createHash, randomBytes } from 'node:crypto'
import { describe, expect, test } from 'vitest'
import { cliEnvironment, runProgram } from './clients.ts'
import { CATNAP, failure, LONG, readFromDisk, sh, SMALL, untilFile, usePlatform } from './platform.ts'

const platform = usePlatform(['--hosts', '2', '--sweep-seconds', '20'])
const cli = (args, input) => runProgram(CATNAP, args, { env: cliEnvironment(platform), input })
const md5 = (bytes) => createHash('md5').update(bytes).digest('hex')
/** Makes a mount writable, as far as the guest's kernel is concerned. */
const remount = (path) =>
  `python3 -c 'import ctypes; MS_REMOUNT = 32; assert ctypes.CDLL(None).mount(0, b"${path}", 0, MS_REMOUNT, 0) == 0'`

describe('a volume', () => {
  const at = (volume, more) => ({ mounts: [{ volume, path: '/data', ...more }] })

  test('outlives its sandboxes, and is attached to one at a time', async () => {
    const { volumes } = platform.catnap
    expect((await cli(['volume', 'create', 'kept', '--size', '128mb'])).stdout).toMatch(/^vl/)
    const first = await platform.sandbox(at('kept'))
    expect(first.info.mounts).toEqual([{ volume: 'kept', path: '/data', readOnly: false }])
    expect(await sh(first, 'ls -A /data; echo unsynced >/data/file; df -m --output=size /data | tail -1')).toMatch(
      /^1\d\d$/,
    )
    expect(await platform.api('POST', '/v1/sandboxes', { ...SMALL, ...at('kept') })).toMatchObject(
      failure(409, 'in_use', new RegExp(first.id)),
    )
    await expect(volumes.delete('kept')).rejects.toMatchObject({ code: 'in_use' })
    await first.delete()
    expect(await volumes.get('kept')).toMatchObject({ attachedTo: null, recovery: null })

    const reader = await platform.sandbox(at('kept', { readOnly: true }))
    expect(await reader.exec('cat /data/file; touch /data/more')).toMatchObject({
      stdout: 'unsynced\n',
      stderr: expect.stringMatching(/Read-only/),
    })
    await sh(reader, `${remount('/data')}; rm /data/file`, { user: 'root' })
    await reader.delete()
    expect(await sh(await platform.sandbox(at('kept')), 'ls /data')).toBe('file')
    await expect(platform.sandbox(at('none'))).rejects.toMatchObject({ code: 'volume_not_found' })
  })

  test("is in its sandbox's snapshots, and each fork writes to a copy of its own", LONG, async () => {
    await platform.catnap.volumes.create({ name: 'shared', sizeMiB: 128 })
    const parent = await platform.sandbox(at('shared'))
    await sh(parent, 'echo one >/data/file')
    const { id } = await parent.checkpoint()
    await sh(parent, 'echo two >/data/file')
    const { items } = await parent.diff({ from: id, path: '/data', patches: true, processes: false })
    expect(items).toMatchObject([
      { path: '/data/file', change: 'changed', patch: expect.stringContaining('-one\n+two') },
    ])
    const [copy] = platform.owning(await parent.fork())
    expect(copy.info.copiedVolumes).toEqual(['shared'])
    await sh(copy, 'echo copy >>/data/file')
    await copy.standby({ tier: 'archive' })
    expect(await readFromDisk(copy, 'xargs </data/file')).toBe('two copy')
    await parent.rollback(id)
    expect(await readFromDisk(parent, 'cat /data/file')).toBe('one')
    await parent.delete()
    await copy.delete()

    const next = await platform.sandbox(at('shared'))
    expect(await sh(next, 'cat /data/file')).toBe('one')
    await expect(next.rollback(id)).rejects.toMatchObject({
      status: 409,
      message: expect.stringContaining('cannot be rewound'),
    })
  })

  test('moves between stopped sandboxes', LONG, async () => {
    for (const name of ['first', 'second']) await platform.catnap.volumes.create({ name, sizeMiB: 128 })
    const [giver, taker] = [await platform.sandbox(at('first')), await platform.sandbox()]
    await sh(giver, 'echo given >/data/file')
    await expect(giver.update({ mounts: [] })).rejects.toMatchObject({ status: 409 })
    await Promise.all([giver.stop(), taker.stop()])
    expect(await cli(['sandbox', 'update', giver.id, '--unmount', '/data', '--volume', 'second:/data'])).toMatchObject({
      status: 0,
    })
    await taker.update(at('first', { path: '/home/user/taken' }))
    await Promise.all([giver.resume(), taker.resume()])
    expect([await sh(giver, 'touch /data/new; ls /data'), await sh(taker, 'cat taken/file')]).toEqual(['new', 'given'])
  })
})

describe('a drive', () => {
  const at = (drive, more) => ({ mounts: [{ drive, path: '/shared', ...more }] })
  const newDrive = async (name) => platform.catnap.drives.files((await platform.catnap.drives.create({ name })).id)

  test('shows sandboxes on different hosts, and the API, whatever was closed before they opened it', async () => {
    const files = await newDrive('team')
    const [one, two] = [
      await platform.sandboxOn('local-1', at('team')),
      await platform.sandboxOn('local-2', at('team')),
    ]
    for (const [round, writer, reader] of [
      [1, one, two],
      [2, two, one],
      [3, one, two],
    ]) {
      await sh(writer, `echo ${round} >>/shared/log; seq ${40 - 10 * round} >/shared/shrinking`)
      expect(await sh(reader, 'tail -1 /shared/log; cat /shared/shrinking | wc -l')).toBe(
        `${round}\n${40 - 10 * round}`,
      )
    }
    const large = randomBytes(3_500_000)
    await files.write('deep/é large', large)
    expect(
      await sh(
        one,
        'cd /shared/deep; md5sum <"é large"; printf X | dd of="é large" bs=1 seek=2000000 conv=notrunc; mv é* ../moved',
      ),
    ).toBe(`${md5(large)}  -`)
    large.write('X', 2_000_000)
    expect(md5(await files.read('/moved'))).toBe(md5(large))
    expect(md5(await two.files.read('/shared/moved'))).toBe(md5(large))
    expect(await files.readText('moved', { range: { first: 2_000_000, last: 2_000_000 } })).toBe('X')

    await two.files.write('/shared/tool', '#!/bin/sh\npwd', { mode: '755' })
    await expect(one.exec(['/shared/log'])).rejects.toMatchObject({ status: 400 })
    await one.standby({ tier: 'archive' })
    expect(await sh(one, ['./tool'], { cwd: '/shared' })).toBe('/shared')
    await sh(
      one,
      'cd /shared; ln -s log link; rmdir deep; rm moved shrinking; git init -q repo; cd repo; touch a; git add a',
    )
    expect(await sh(two, 'cd /shared; xargs <link; git -C repo status --short')).toBe('1 2 3\nA  a')
    expect((await files.list()).map(({ name, type }) => `${type} ${name}`)).toEqual([
      'symlink link',
      'file log',
      'directory repo',
      'file tool',
    ])
    await expect(platform.catnap.drives.delete('team')).rejects.toMatchObject({ code: 'in_use' })
  })

  test('is not overwritten by what a fork or a rollback had not yet closed', async () => {
    const files = await newDrive('notes')
    const parent = await platform.sandbox(at('notes'))
    const holder = `import os, time
f = open('/shared/note', 'w'); f.write('old'); f.flush(); open('opened', 'w')
while not os.path.exists('go'): time.sleep(0.1)
try: f.close(); result = 'closed'
except OSError as error: result = error.strerror
open('result.new', 'w').write(result); os.rename('result.new', 'result')`
    await parent.processes.start(['python3', '-c', holder])
    await untilFile(parent, 'opened')
    const { id } = await parent.checkpoint()
    const [copy] = platform.owning(await parent.fork())
    const close = (sandbox) =>
      sh(sandbox, 'touch go; until [ -e result ]; do sleep 0.1; done; cat result; echo; cat /shared/note')
    expect(await close(parent)).toBe('closed\nold')
    await files.write('note', 'newer')
    await parent.rollback(id)
    await sh(copy, 'printf ! >>/shared/note')
    for (const sandbox of [copy, parent]) expect(await close(sandbox)).toBe('Stale file handle\nnewer!')
    expect(await files.readText('note')).toBe('newer!')
  })

  test('that is mounted read-only cannot be written, even by root', async () => {
    const files = await newDrive('fixed')
    await files.write('file', 'text')
    const sandbox = await platform.sandbox(at('fixed', { readOnly: true }))
    const { stdout, stderr } = await sandbox.exec(
      `${remount('/shared')} && echo x >/shared/new; rm /shared/file; cat /shared/file`,
      { user: 'root' },
    )
    expect([stdout, stderr.match(/Read-only/g).length]).toEqual(['text', 2])
  })

  test('works through the API alone, refuses what it must, and leaves nothing in R2', async () => {
    const { id } = await platform.catnap.drives.create({ name: 'plain' })
    const files = platform.catnap.drives.files('plain')
    await cli(['drive', 'file', 'write', 'plain', 'a/b/-odd %+#?\n'], 'a telling phrase')
    await files.write('empty', '')
    expect((await cli(['drive', 'file', 'read', 'plain', 'a/b/-odd %+#?\n'])).stdout).toBe('a telling phrase')
    expect([await files.readText('empty'), platform.filesWith('a telling phrase', 'worker')]).toEqual(['', []])
    expect(await platform.catnap.drives.get(id)).toMatchObject({ entries: 4, bytes: 16, mountedBy: 0 })
    const refusals = [
      [() => files.read('none'), 'file_not_found'],
      [() => files.read('a'), 'file_conflict'],
      [() => files.write('empty/below', 'x'), 'file_conflict'],
      [() => files.write('../out', 'x'), 'invalid_request'],
      [() => files.remove('a'), 'file_conflict'],
      [async () => (await platform.project()).catnap.drives.files(id).read('empty'), 'drive_not_found'],
    ]
    for (const [call, code] of refusals) await expect(call()).rejects.toMatchObject({ code })
    await files.remove('a', { recursive: true })
    expect(await files.list()).toMatchObject([{ name: 'empty', size: 0, mode: 0o644 }])
    await platform.catnap.drives.delete('plain')
    await expect.poll(() => platform.stored(id)).toEqual([])
  })

  const SLOW = { ...LONG, timeout: 1_200_000 }
  test('takes a file larger than the memory of its writer, and many files, through restarts', SLOW, async () => {
    const files = await newDrive('bulk')
    const sandbox = await platform.sandboxOn('local-1', at('bulk'))
    const writing = sh(
      sandbox,
      'cd /shared; mkdir many; touch ~/begun; seq 1200 | (cd many; xargs touch); head -c 300M /dev/urandom | tee large | md5sum',
    )
    await untilFile(sandbox, 'begun')
    await platform.killHostd()
    await platform.killWorker()
    const hash = createHash('md5')
    const written = await writing
    for await (const chunk of await files.readStream('large')) hash.update(chunk)
    expect([written, await sh(sandbox, 'md5sum </shared/large')]).toEqual([`${hash.digest('hex')}  -`, written])
    expect([await sh(sandbox, 'ls /shared/many | wc -l'), (await files.list('many')).length]).toEqual(['1200', 1200])
  })
})

test('the CLI takes a sandbox with mounts through checkpoints, forks and every state', LONG, async () => {
  const out = async (line, ...more) => {
    const { status, stdout, stderr } = await cli([...line.split(' '), ...more])
    expect(status, `${line}: ${stderr}`).toBe(0)
    return stdout.trim()
  }
  await Promise.all([out('volume create disk --size 128mb'), out('drive create folder')])
  await out('sandbox create --name all --memory 256 --disk 1g --volume disk:/v --drive folder:/d --delete-at 1h')
  await out('sandbox exec all', 'echo one | tee /v/file >/d/file')
  await out('sandbox checkpoint all --name first --expires-at never')
  await out('sandbox exec all', 'echo two >/v/file; sleep 999 >/dev/null 2>&1 &')
  expect(await out('sandbox diff all first --path /v --patch')).toMatch(/-one\n\+two[^]*PID[^]*sleep 999/)
  expect(await out('sandbox rollback all first')).toMatch(/running/)
  expect(await out('checkpoint list --sandbox all')).toMatch(/first .* never/)
  await out('checkpoint update first --name renamed --expires-at 2d')
  await out('checkpoint fork renamed --name copy -l made=cli -e A=b --hook', 'echo $A >>/v/file')
  expect(await out('sandbox exec copy', 'cat /v/file /d/file')).toBe('one\nb\none')
  expect((await out('sandbox fork all -n 2 --standby -l made=cli')).split('\n')).toHaveLength(2)
  expect(await out('sandbox pause all')).toMatch(/paused/)
  expect(await out('sandbox resume all')).toMatch(/running/)
  expect(await out('sandbox stop all')).toMatch(/stopped/)
  const changed = JSON.parse(await out('sandbox update all --memory 384 --delete-at never --max-run-seconds 60 --json'))
  expect(changed).toMatchObject({ memoryMiB: 384, deleteAt: null, maxRunSeconds: 60 })
  expect(await out('volume list')).toMatch(new RegExp(`disk +128 MiB +${changed.id}`))
  expect(await out('drive file list folder')).toMatch(/file +0?644 +4 .* file/)
  for (const line of ['sandbox rm all', 'sandbox rm -l made=cli', 'checkpoint rm renamed']) await out(line)
  await Promise.all([out('volume rm disk'), out('drive rm folder')])
  expect(await out('drive list')).not.toMatch(/folder/)
})
