// Starts `catnap up` as a user would, and looks at it from outside.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import fs from 'node:fs'
import path from 'node:path'
import { DatabaseSync } from 'node:sqlite'
import { afterAll, beforeAll, expect, onTestFinished, vi } from 'vitest'
import { listBucket } from '../../bench/bucket.ts'
import { Catnap } from '../../sdk/index.ts'
import { VIOLATION } from '../cloudflare/limits.ts'

export const CATNAP = path.resolve(import.meta.dirname, '../../bin/catnap')
export const SMALL = { memoryMiB: 256, diskMiB: 1024 }

/** Moves a test that shares its file's set-up from `npm test` to `npm run test:long`. */
export const LONG = { tags: ['long'] }
/** A background checkpoint comes a hundred times as long after the last as that one stalled the guest. */
const BEHIND_A_STALL = { timeout: 240_000 }
const RESTART = { timeout: 90_000, interval: 100 }

export function readProc(pid, name) {
  try {
    return fs.readFileSync(`/proc/${pid}/${name}`, 'utf8')
  } catch {
    return ''
  }
}

export function kernelCpuMs(pid) {
  const [user, system] = readProc(pid, 'stat').split(' ').slice(13, 15)
  return 10 * (Number(user) + Number(system))
}

export function isAlive(pid) {
  return /^State:\s+[^Z]/m.test(readProc(pid, 'status'))
}

/**
 * Booting a base takes longer than most tests, so the hosts of each platform get those that earlier ones in the
 * same run have built. hostd checks their hashes, as it does those of its own.
 */
export function shareBases(from, to) {
  for (const name of fs.globSync('base-*', { cwd: from }).filter((each) => !fs.existsSync(path.join(to, each)))) {
    fs.mkdirSync(path.join(to, name))
    for (const file of fs.readdirSync(path.join(from, name)))
      fs.linkSync(path.join(from, name, file), path.join(to, name, file))
  }
}

export class Platform {
  child = null
  output = ''

  constructor(flags = [], { wrapper = [], env = {} } = {}) {
    this.flags = flags
    this.wrapper = wrapper
    this.env = env
    this.scratch = fs.mkdtempSync(path.join(process.env.CATNAP_CACHE, 'test-'))
    // Longer than a socket's address may be, with a space and a comma, which QEMU's options split at.
    this.home = path.join(this.scratch, `a home, ${'long '.repeat(22)}too`)
  }

  async start(flags = this.flags) {
    const port = this.url ? new URL(this.url).port : '0'
    const [program, ...args] = [
      ...this.wrapper,
      CATNAP,
      'up',
      '--json',
      '--home',
      this.home,
      '--port',
      port,
      '--accelerator',
      'tcg',
      // A project's first upload has its image, which would cost every file of tests some seconds of both cores.
      '--upload-seconds',
      'never',
      ...flags,
    ]
    this.child = spawn(program, args, {
      stdio: ['ignore', 'pipe', 'pipe'],
      env: { ...process.env, CATNAP_WORKER_SCRIPT: process.env.CATNAP_TEST_WORKER, ...this.env },
    })
    this.child.stderr.on('data', (chunk) => (this.output += chunk))
    this.exited = once(this.child, 'exit')
    const [printed] = await Promise.race([once(this.child.stdout, 'data'), this.exited])
    if (this.child.exitCode !== null) throw new Error(`catnap up failed: ${this.output}`)
    const client = JSON.parse(fs.readFileSync(path.join(this.home, 'client.json'), 'utf8'))
    Object.assign(this, client, { catnap: new Catnap(client), summary: JSON.parse(printed) })
    for (const bases of fs.globSync('hosts/local-*/bases', { cwd: this.home }))
      shareBases(process.env.CATNAP_TEST_BASES, path.join(this.home, bases))
    return this
  }

  async stop(signal = 'SIGTERM') {
    this.child.kill(signal)
    return (await this.exited)[0]
  }

  async destroy() {
    if (this.child) await this.stop()
    const errors = this.logs().filter(({ level }) => level === 'error' || level === 'fatal')
    if (errors.length > 0)
      console.log(`The platform logged: ${errors.map((line) => JSON.stringify(line).slice(0, 600)).join('\n')}`)
    shareBases(this.hostPath('bases'), process.env.CATNAP_TEST_BASES)
    fs.rmSync(this.scratch, { recursive: true, force: true })
    const violation = errors.map((line) => JSON.stringify(line)).find((line) => VIOLATION.test(line))
    if (violation) throw new Error(`The Worker would have failed on Cloudflare: ${violation}`)
  }

  /** A plain HTTP call, with no retries. */
  async api(method, route, body, { key = this.apiKey, headers = {}, signal } = {}) {
    const isRaw = body === undefined || typeof body === 'string' || body instanceof Uint8Array
    const response = await fetch(new URL(route, this.url), {
      method,
      headers: { ...(key && { Authorization: `Bearer ${key}` }), ...headers },
      body: isRaw ? body : JSON.stringify(body),
      signal,
    })
    const bytes = Buffer.from(await response.arrayBuffer())
    const isJson = response.headers.get('content-type')?.startsWith('application/json')
    return { status: response.status, headers: response.headers, bytes, body: isJson ? JSON.parse(bytes) : undefined }
  }

  /** A sandbox that is deleted when the test ends. */
  async sandbox(settings = {}) {
    const sandbox = await this.catnap.sandboxes.create({ ...SMALL, idleSeconds: 600, ...settings })
    onTestFinished(() => sandbox[Symbol.asyncDispose]())
    return sandbox
  }

  /** As `sandbox`, on this one of several hosts. Those that land elsewhere fill the others up, and are then deleted. */
  async sandboxOn(host, settings = {}) {
    await using misplaced = new AsyncDisposableStack()
    for (;;) {
      const sandbox = await this.sandbox(settings)
      if (sandbox.info.host === host) return sandbox
      misplaced.use(sandbox.info.mounts.length > 0 ? (await sandbox.delete(), await this.sandbox()) : sandbox)
    }
  }

  /** Deletes them when the test ends. */
  owning(sandboxes) {
    onTestFinished(async () => {
      for (const sandbox of sandboxes) await sandbox[Symbol.asyncDispose]()
    })
    return sandboxes
  }

  /** The objects in R2 whose keys have this text. */
  stored(text = '') {
    return listBucket(this.home).filter(({ key }) => key.includes(text))
  }

  async project(settings = {}) {
    const { id, apiKey } = await this.catnap.projects.create({ name: 'another', ...settings })
    return { id, apiKey, catnap: new Catnap({ url: this.url, apiKey }) }
  }

  hostPath(...names) {
    return path.join(this.home, 'hosts', 'local-1', ...names)
  }

  folderOf({ id, info }) {
    return path.join(this.home, 'hosts', info.host, 'sandboxes', id)
  }

  manifestOf(sandbox) {
    return JSON.parse(fs.readFileSync(path.join(this.folderOf(sandbox), 'snapshot.json'), 'utf8'))
  }

  get hostdPid() {
    return Number(fs.readFileSync(this.hostPath('pid'), 'utf8'))
  }

  get workerPid() {
    return Number(fs.readFileSync(path.join(this.home, 'worker', 'pid'), 'utf8'))
  }

  /** Kills hostd, and waits for the one that `catnap up` starts in its place. */
  async killHostd(meanwhile = () => {}) {
    const leasesHeld = () => this.logs().filter(({ msg }) => msg === 'holding a lease').length
    const before = leasesHeld()
    process.kill(this.hostdPid, 'SIGKILL')
    meanwhile()
    await vi.waitUntil(() => leasesHeld() > before, RESTART)
  }

  async killWorker() {
    const { workerPid } = this
    process.kill(-workerPid, 'SIGKILL')
    await vi.waitUntil(() => this.workerPid !== workerPid, RESTART)
  }

  /** Samples hostd and workerd until the test ends. The result gives the most that either has grown. */
  watchMemory() {
    const pids = [this.hostdPid, ...this.processes().filter((pid) => readProc(pid, 'comm').startsWith('workerd'))]
    if (pids.length !== 2) throw new Error(`found ${pids.length - 1} workerd processes`)
    const residentMiB = () => pids.map((pid) => Number(/RssAnon:\s+(\d+)/.exec(readProc(pid, 'status'))[1]) / 1024)
    const before = residentMiB()
    let growthMiB = [0, 0]
    const sampler = setInterval(
      () => (growthMiB = residentMiB().map((mib, index) => Math.max(growthMiB[index], mib - before[index]))),
      200,
    )
    onTestFinished(() => {
      clearInterval(sampler)
      console.log(`hostd grew by ${growthMiB[0].toFixed(0)} MiB, and workerd by ${growthMiB[1].toFixed(0)} MiB`)
    })
    return () => Math.max(...growthMiB)
  }

  /** Every live process that is a part of this platform. */
  processes() {
    const jails = fs.globSync('hosts/*/jails/*', { cwd: this.home }).map((jail) => path.basename(jail))
    return fs
      .readdirSync('/proc')
      .filter((name) => /^\d+$/.test(name) && isAlive(name))
      .filter((pid) =>
        [this.scratch, ...jails].some((mark) =>
          (readProc(pid, 'cmdline') + readProc(pid, 'environ') + readProc(pid, 'mountinfo')).includes(mark),
        ),
      )
      .map(Number)
  }

  qemus() {
    return this.processes().filter(
      (pid) => readProc(pid, 'cmdline').includes('qemu-system') && !readProc(pid, 'comm').includes('bwrap'),
    )
  }

  /** Found by the disk that they have open, not by what hostd says. */
  qemusOf(sandbox) {
    const folder = this.folderOf(sandbox)
    const inodeOf = (file) => fs.statSync(file, { throwIfNoEntry: false })?.ino
    const tops = fs.globSync('top-*', { cwd: folder }).map((name) => inodeOf(path.join(folder, name)))
    const inodes = (pid) => fs.globSync(`/proc/${pid}/fd/*`).map(inodeOf)
    return this.qemus().filter((pid) => inodes(pid).some((inode) => inode && tops.includes(inode)))
  }

  /** The lines of all logs, each of which must be JSON. */
  logs() {
    const files = fs.globSync('logs/*.log', { cwd: this.home })
    const lines = files.flatMap((file) => fs.readFileSync(path.join(this.home, file), 'utf8').split('\n'))
    return lines
      .filter(Boolean)
      .map((line) => (line.startsWith('{') ? JSON.parse(line) : { level: 'fatal', msg: line }))
  }

  /** The files under a folder of the home that hold this text. Large ones are the guest image and memory. */
  filesWith(text, folder = '.') {
    return fs
      .globSync(`${folder}/**`, { cwd: this.home, withFileTypes: true })
      .filter((entry) => entry.isFile())
      .map((entry) => path.resolve(this.home, entry.parentPath, entry.name))
      .filter((file) => (fs.statSync(file, { throwIfNoEntry: false })?.size ?? Infinity) < 50 << 20)
      .filter((file) => fs.existsSync(file) && fs.readFileSync(file).includes(text))
      .map((file) => path.relative(this.home, file))
  }

  /** The tables, of D1, every Durable Object and every host, with a row that holds this text. It must be stopped. */
  tablesWith(text) {
    return fs.globSync(['worker/state/**/*.sqlite', 'hosts/*/state.db'], { cwd: this.home }).flatMap((file) => {
      using database = new DatabaseSync(path.join(this.home, file), { readBigInts: true })
      const holds = (row) =>
        Object.values(row).some((value) =>
          Buffer.from(value instanceof Uint8Array ? value : String(value)).includes(text),
        )
      const tables = database.prepare("SELECT name FROM sqlite_master WHERE type = 'table'").all()
      return tables
        .map(({ name }) => String(name))
        .filter((name) => database.prepare(`SELECT * FROM "${name}"`).all().some(holds))
    })
  }
}

/** One platform for all the tests of a file. */
export function usePlatform(flags, options) {
  const platform = new Platform(flags, options)
  beforeAll(() => platform.start())
  afterAll(() => platform.destroy())
  return platform
}

/** The output of a command that must succeed. */
export async function sh(sandbox, cmd, options) {
  const result = await sandbox.exec(cmd, options)
  expect(result, result.stderr).toMatchObject({ reason: 'exited', exitCode: 0 })
  return result.stdout.trim()
}

export async function untilFile(sandbox, file) {
  await sh(sandbox, `until [ -e ${file} ]; do sleep 0.1; done`, { timeoutSeconds: 90 })
}

/** Reads through the disk's layers, and not from the guest's cache. */
export function readFromDisk(sandbox, cmd) {
  return sh(sandbox, `sync; echo 1 >/proc/sys/vm/drop_caches; cd /home/user; ${cmd}`, { user: 'root' })
}

/** Waits for an upload of a snapshot that has all that the sandbox has done so far. */
export async function untilDurable(sandbox) {
  const fellAsleep = sandbox.info.state === 'standby' && (await Array.fromAsync(sandbox.trace())).at(-1)
  const now = fellAsleep ? fellAsleep.at : new Date().toISOString()
  await expect.poll(async () => ((await sandbox.refresh()).durableAt ?? '') >= now, BEHIND_A_STALL).toBe(true)
}

export function stateOf(sandbox) {
  return async () => {
    const { state, tier } = await sandbox.refresh()
    return tier ?? state
  }
}

export function failure(status, code, message = /./) {
  return {
    status,
    body: { error: { code, message: expect.stringMatching(message), requestId: expect.stringMatching(/^rq/) } },
  }
}

/** With built-in modules alone, since the usual ones take seconds to load under emulation. */
const KEEPER = `
import _socket, posix, sys, zlib
held = posix.urandom(1 << 20) * int(sys.argv[1])
listener = _socket.socket()
listener.bind(('127.0.0.1', 7000))
listener.listen()
if posix.fork():
    posix._exit(0)
calls = 0
while True:
    caller, _ = listener._accept()
    calls += 1
    posix.write(caller, f'{posix.getpid()} {zlib.crc32(held)} {calls}'.encode())
    posix.close(caller)
`

/** Starts a process that has random bytes in memory alone. Returns a check that it is still the same one. */
export async function startKeeper(sandbox, heldMiB = 1) {
  await sh(sandbox, ['python3', '-ISc', KEEPER, String(heldMiB)])
  const ask = (own) => sh(own, 'cat </dev/tcp/127.0.0.1/7000')
  const [pid, checksum] = (await ask(sandbox)).split(' ')
  const checkOf = (own, calls) =>
    Object.assign(async () => expect(await ask(own)).toBe(`${pid} ${checksum} ${++calls}`), {
      /** A check for a copy, or for the same sandbox after a rollback to this instant. */
      in: (copy) => checkOf(copy, calls),
    })
  return checkOf(sandbox, 1)
}

/** The guest's clock, read by the first command after a wake, must lie between two readings of the host's. */
export async function expectRightClock(sandbox) {
  const before = Date.now()
  const guestMs = Number(await sh(sandbox, ['date', '+%s%3N']))
  expect(guestMs).toBeGreaterThan(before - 1000)
  expect(guestMs).toBeLessThan(Date.now() + 1000)
}
