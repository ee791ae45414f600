import { createHash, randomBytes } from 'node:crypto'
import { beforeAll, expect, test } from 'vitest'
import { unreliable } from './clients.ts'
import { failure, sh, SMALL, usePlatform } from './platform.ts'

const platform = usePlatform()
let sandbox
const routeTo = (path, resource = 'files') => `/v1/sandboxes/${sandbox.id}/${resource}?path=${encodeURIComponent(path)}`
beforeAll(async () => {
  sandbox = await platform.catnap.sandboxes.create({ ...SMALL, idleSeconds: 600 })
})

test.each([
  ['all 256 byte values', Buffer.from(Array.from({ length: 256 }, (_, byte) => byte))],
  ['an empty file', Buffer.of()],
  ['CRLF after a byte order mark', Buffer.from('\uFEFFa\r\nb\r\n')],
  [
    "the channel's own marker",
    Buffer.from(`${'\0'.repeat(40_000)}\xffcatnap\xfe${'x'.repeat(28)}\xa5`.repeat(3), 'latin1'),
  ],
  ['several windows of random bytes', randomBytes(3_000_001)],
])('%s comes back as it was written', async (_, content) => {
  await sandbox.files.write('/tmp/round/trip', content)
  expect(content.equals(await sandbox.files.read('/tmp/round/trip'))).toBe(true)
  expect(await sh(sandbox, 'wc -c </tmp/round/trip')).toBe(String(content.length))
})

test('any name stays the same name', async () => {
  const names = [
    'a b',
    '100%',
    '%41',
    'a+b',
    '#x',
    'a?b=c&d',
    `it's "so"`,
    'line\nbreak',
    '-rf',
    'café',
    'cafe\u0301',
    '猫',
    '$(id)',
    ' x ',
  ]
  for (const name of names) await sandbox.files.write(`names/${name}`, name)
  expect((await sandbox.files.list('names')).map(({ name }) => name).toSorted()).toEqual(names.toSorted())
  for (const name of names) expect(await sandbox.files.readText(`/home/user/names/${name}`)).toBe(name)
})

test('a new file and its folders belong to the user, and a replaced one keeps its mode and links', async () => {
  await sandbox.files.write('/srv/app/run', 'old')
  await sh(sandbox, 'chmod 750 /srv/app/run; ln -s run /srv/app/link')
  await sandbox.files.write('/srv/app/link', 'new')
  expect(await sh(sandbox, 'stat -c "%U %a" /srv/app /srv/app/run | xargs; cat /srv/app/run')).toBe(
    'user 755 user 750\nnew',
  )
  expect(await sandbox.files.list('/srv/app')).toEqual([
    { name: 'link', type: 'symlink', size: 3, mode: 0o777, modifiedAt: expect.stringMatching(/^2.*\.\d{3}Z$/) },
    { name: 'run', type: 'file', size: 3, mode: 0o750, modifiedAt: expect.any(String) },
  ])
})

test('a reply cannot run in a browser, and honours a range', async () => {
  await sandbox.files.write('page.html', '<script>0123456789')
  const get = (range) =>
    platform.api('GET', routeTo('page.html'), undefined, { headers: range ? { Range: range } : {} })
  expect(Object.fromEntries((await get()).headers)).toMatchObject({
    'content-type': 'application/octet-stream',
    'content-length': '18',
    'x-content-type-options': 'nosniff',
    'content-security-policy': 'sandbox',
  })
  for (const [range, text, extent] of [
    ['8-10', '012', '8-10'],
    ['15-', '789', '15-17'],
    ['-2', '89', '16-17'],
    ['16-99', '89', '16-17'],
  ]) {
    const { status, bytes, headers } = await get(`bytes=${range}`)
    expect([status, String(bytes), headers.get('content-range')]).toEqual([206, text, `bytes ${extent}/18`])
  }
  expect(await get('bytes=18-')).toMatchObject(failure(416, 'range_not_satisfiable', /18 bytes/))
})

test('files of the kernel, which state no size, are read whole', async () => {
  expect(await sandbox.files.readText('/proc/version')).toMatch(/^Linux version .*\n$/)
})

test.each([
  ['GET', '/nothing', 404, 'file_not_found', /\/nothing/],
  ['DELETE', '/nothing', 404, 'file_not_found', /\/nothing/],
  ['GET', '/etc', 409, 'file_conflict', /directory/],
  ['GET', '/dev/zero', 409, 'file_conflict', /not a regular file/],
  ['PUT', '/etc', 409, 'file_conflict', /directory/],
  ['PUT', '/etc/passwd/below', 409, 'file_conflict', /not a directory/],
  ['PUT', '/tmp/folder/', 400, 'invalid_request', /slash/],
  ['DELETE', '/etc', 409, 'file_conflict', /not empty/],
  ['GET', '', 400, 'invalid_request', /path/],
  ['GET', 'a\0b', 400, 'invalid_request', /NUL/],
  ['PUT', 'x'.repeat(300), 400, 'invalid_request', /too long/],
  ['GET', 'é/'.repeat(1400), 400, 'invalid_request', /4095 bytes/],
])('%s of a bad path names the cause (%#)', async (method, path, status, code, message) => {
  const body = method === 'PUT' ? Buffer.alloc(2 << 20) : undefined
  expect(await platform.api(method, routeTo(path), body)).toMatchObject(failure(status, code, message))
})

test('a folder is removed with its contents only when asked', async () => {
  await sandbox.files.write('doomed/a/b', 'x')
  await sandbox.files.remove('doomed/a/b')
  await expect(sandbox.files.remove('doomed')).rejects.toMatchObject({ code: 'file_conflict' })
  await sandbox.files.remove('doomed', { recursive: true })
  await expect(sandbox.files.list('doomed')).rejects.toMatchObject({ code: 'file_not_found' })
})

test.each([
  [
    'in one request',
    (body, signal) =>
      fetch(platform.url + routeTo('cut/file'), {
        method: 'PUT',
        headers: { Authorization: `Bearer ${platform.apiKey}` },
        body,
        duplex: 'half',
        signal,
      }),
  ],
  ['in parts', (body, signal) => sandbox.files.write('cut/file', body, { signal })],
])('an upload %s that is cut off leaves the old file and no debris', async (_, send) => {
  await sandbox.files.write('cut/file', 'old')
  const usedMiB = async () => Number(await sh(sandbox, 'sync; df -m --output=used . | tail -1'))
  const before = await usedMiB()
  const abort = new AbortController()
  const upload = send(
    new ReadableStream({ start: (controller) => controller.enqueue(randomBytes(14 << 20)) }),
    abort.signal,
  )
  await expect.poll(usedMiB).toBeGreaterThanOrEqual(before + 4)
  expect(await sh(sandbox, 'ls -A cut; cat cut/file')).toBe('file\nold')
  abort.abort()
  await expect(upload).rejects.toThrow(/abort/)
  await expect.poll(usedMiB).toBeLessThanOrEqual(before + 1)
  expect(await sh(sandbox, 'ls -A cut; cat cut/file')).toBe('file\nold')
})

test('a reader that stalls holds up no other call, and one that leaves stops keeping the sandbox awake', async () => {
  await sh(sandbox, 'truncate -s 500M huge')
  const stalled = await sandbox.files.readStream('huge')
  expect(await sh(sandbox, 'echo beside')).toBe('beside')
  expect((await sandbox.refresh()).awakeBecause).toContain('file')
  await stalled.cancel()
  await expect.poll(async () => (await sandbox.refresh()).awakeBecause, { timeout: 30_000 }).not.toContain('file')
})

test('a file that shrinks during its download fails, and never just ends', async () => {
  await sh(sandbox, 'truncate -s 500M shrinking')
  const download = await sandbox.files.readStream('shrinking')
  await sh(sandbox, 'truncate -s 0 shrinking')
  await expect(download.pipeTo(new WritableStream())).rejects.toThrow(/terminated/)
})

test("without sudo, a link that the guest plants cannot lead a write to root's files", async () => {
  const restricted = await platform.sandbox({ sudo: false })
  await sh(restricted, 'ln -s /etc/passwd output; ln -s /etc/shadow input')
  await expect(restricted.files.write('output', 'x')).rejects.toMatchObject({ code: 'permission_denied' })
  await expect(restricted.files.read('input')).rejects.toMatchObject({ code: 'permission_denied' })
  await restricted.files.write('own/file', 'mine')
  await restricted.files.write('/etc/by-root', 'x', { user: 'root' })
  expect(await sh(restricted, 'stat -c %U own/file /etc/by-root | xargs')).toBe('user root')
})

test('stat, mkdir, move and chmod do as their namesakes', async () => {
  const { files } = sandbox
  expect(await files.mkdir('tools/a b', { mode: 0o700 })).toMatchObject({ type: 'directory', mode: 0o700, uid: 1000 })
  await files.write('tools/one', '1', { mode: '755' })
  await files.write('tools/two', '22')
  await sh(sandbox, 'ln -s one tools/link')
  expect(await files.stat('tools/link')).toMatchObject({
    type: 'symlink',
    linkTarget: 'one',
    path: '/home/user/tools/link',
  })
  expect(await files.stat('tools/link', { follow: true })).toMatchObject({ type: 'file', size: 1, mode: 0o755 })
  await expect(files.move('tools/one', 'tools/two')).rejects.toMatchObject({ code: 'file_conflict' })
  await files.move('tools/one', 'tools/two', { overwrite: true })
  await expect(files.stat('tools/one')).rejects.toMatchObject({ code: 'file_not_found' })
  await expect(files.move('tools', '/dev/shm/tools')).rejects.toThrow(/different filesystems/)
  await files.move('tools', '/srv/new/other tools')
  await files.chmod('/srv/new/other tools', '750', { recursive: true })
  expect(await sh(sandbox, 'cd /srv/new/other*; stat -c %a . two "a b" | xargs; cat two')).toBe('750 750 750\n1')
  await expect(files.chmod('.', 755)).rejects.toThrow(/mode.*octal/)
  await expect(files.chmod('.', 'rwx')).rejects.toThrow(/mode.*octal/)
})

test('a reader never sees half of a replacement', async () => {
  const contents = ['a', 'b'].map((letter) => letter.repeat(1 << 20))
  await sandbox.files.write('swapped', contents[0])
  const seen = sh(sandbox, 'until [ -e swaps-done ]; do md5sum <swapped; : >swaps-read; done | sort -u | wc -l')
  await sh(sandbox, 'until [ -e swaps-read ]; do sleep 0.1; done')
  for (let round = 1; round <= 10; round++) await sandbox.files.write('swapped', contents[round % 2])
  await sandbox.files.write('swaps-done', '')
  expect(Number(await seen)).toBeLessThanOrEqual(2)
})

test('glob and search find what matches, and say when they stopped early', async () => {
  await sh(
    sandbox,
    String.raw`mkdir -p code/{src/deep,node_modules}; cd code; printf 'one\r\n  Needle(é)\r\n' | tee a.ts src/deep/b.tsx node_modules/c.ts >notes.md; printf '\0Needle' >binary.ts`,
  )
  const names = async (pattern, options) =>
    (await sandbox.files.glob(pattern, { path: 'code', ...options })).items.map(({ name }) => name)
  expect(await names('**/*.{ts,tsx}', { exclude: ['node_modules', 'bin*'] })).toEqual(['a.ts', 'src/deep/b.tsx'])
  expect(await names('*.md')).toEqual(['notes.md'])
  expect(await sandbox.files.glob('**', { path: 'code', limit: 1 })).toMatchObject({ items: [{}], truncated: true })
  expect(
    await sandbox.files.search('needle(', {
      path: 'code',
      ignoreCase: true,
      include: ['*.ts'],
      exclude: ['node_modules'],
    }),
  ).toEqual({
    items: [{ path: 'a.ts', line: 2, column: 3, text: '  Needle(é)' }],
    truncated: false,
    skipped: 0,
  })
  expect((await sandbox.files.search('^o.e$', { path: 'code', regex: true })).items).toHaveLength(4)
  await expect(sandbox.files.search('needle(', { regex: true })).rejects.toMatchObject({ code: 'invalid_request' })
})

test('a folder goes out and in as tar, with its names, modes and links', async () => {
  await sh(
    sandbox,
    String.raw`mkdir -p tree/{empty,skip}; cd tree; echo x >$'odd\n猫 %'; head -c 5M /dev/urandom >big; chmod 751 big; ln big hard; ln -s /etc link; touch skip/it`,
  )
  await sandbox.files.unpack('copies/tree', await sandbox.files.pack('tree', { exclude: ['skip'] }))
  const listing = (folder) =>
    sh(
      sandbox,
      `cd ${folder}; find . -mindepth 1 -name skip -prune -o -printf '%p %y %m %u %l %n\\n' | sort; md5sum big`,
    )
  expect(await listing('copies/tree')).toBe(await listing('tree'))
  expect(await sh(sandbox, 'ls copies/tree')).not.toContain('skip')
  await expect(sandbox.files.unpack('copies/bad', 'not an archive')).rejects.toThrow(/not a whole tar/)
})

test('an archive that cannot be finished fails, and never just ends', async () => {
  await sh(sandbox, 'mkdir failing; truncate -s 300M failing/file')
  const archive = await sandbox.files.pack('failing')
  await sh(sandbox, 'truncate -s 0 failing/file')
  await expect(archive.pipeTo(new WritableStream())).rejects.toThrow(/terminated/)
})

test('a watch sees changes at any depth, in new folders too, and misses none when its stream is cut', async () => {
  const network = await unreliable(platform)
  await sandbox.files.mkdir('watched')
  await using watch = await (
    await network.catnap.sandboxes.get(sandbox.id)
  ).files.watch('watched', { exclude: ['*.tmp'] })
  network.cut()
  await sh(sandbox, 'cd watched; mkdir -p a/b; echo 1 >a/b/file; touch left.tmp')
  const seen = []
  let removal
  for await (const { change, path } of watch) {
    seen.push(`${change} ${path}`)
    // A file in a new folder may be reported twice: by the folder's scan, and by the kernel.
    if (seen.at(-1) === 'created a/b/file') await (removal ??= sh(sandbox, 'rm -r watched'))
  }
  expect(seen).toEqual(expect.arrayContaining(['created a', 'created a/b', 'created a/b/file', 'removed a/b/file']))
  expect(seen.join()).not.toContain('left.tmp')
})

test('an upload in parts goes on through a cut and a standby to disk, in requests that Cloudflare takes', async () => {
  const network = await unreliable(platform)
  const content = randomBytes(20 << 20)
  const progress = []
  async function* source() {
    yield content.subarray(0, 5 << 20)
    await sandbox.standby({ tier: 'disk' })
    setTimeout(network.cut, 100)
    yield content.subarray(5 << 20)
  }
  await (
    await network.catnap.sandboxes.get(sandbox.id)
  ).files.write('in parts', source(), { onProgress: (bytes) => progress.push(bytes) })
  expect([progress[0], progress.at(-1)]).toEqual([4 << 20, 20 << 20])
  expect(await sh(sandbox, 'md5sum <"in parts"')).toContain(createHash('md5').update(content).digest('hex'))

  const uploads = `/v1/sandboxes/${sandbox.id}/uploads`
  const own = `${uploads}/${(await platform.api('POST', uploads, { path: 'by hand' })).body.id}`
  expect(await platform.api('PUT', `${own}?offset=1`, 'hole')).toMatchObject(
    failure(400, 'invalid_request', /in order/),
  )
  await platform.api('PUT', `${own}?offset=0`, 'abc')
  expect((await platform.api('GET', own)).body.receivedBytes).toBe(3)
  expect(await platform.api('POST', `${own}/complete`, { size: 4 })).toMatchObject(
    failure(400, 'invalid_request', /3 bytes/),
  )
  await platform.api('DELETE', own)
  expect(await platform.api('GET', own)).toMatchObject(failure(404, 'upload_not_found'))
})
