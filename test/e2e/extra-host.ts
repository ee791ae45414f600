// A hostd that joins a platform from outside, as one on another machine would.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import fs from 'node:fs'
import net from 'node:net'
import path from 'node:path'
import { expect, onTestFinished } from 'vitest'
import { isAlive, readProc } from './platform.ts'

const root = path.resolve(import.meta.dirname, '../..')
export const GUEST_FILES = path.join(root, 'dist/guest.json')
/** Options for a host with more room than the platform's own, so that new sandboxes go to it. */
export const ROOMY = {
  memoryMiB: 16_384,
  uploadSeconds: 5,
  allowEgress: ['127.0.0.1'],
  resolve: [{ name: 'a.test', address: '127.0.0.1' }],
}

/** Passes connections on to a port. While it is cut, it takes bytes and passes none, as a broken network does. */
async function startWire(portOf) {
  const sockets = new Set()
  const wire = { isCut: false }
  const server = net.createServer((near) => {
    const port = portOf()
    if (!port) return near.resetAndDestroy()
    const far = net.connect(port, '127.0.0.1')
    for (const [from, to] of [
      [near, far],
      [far, near],
    ]) {
      sockets.add(from)
      from.on('data', (bytes) => wire.isCut || to.write(bytes))
      from.on('error', () => {}).on('close', () => (sockets.delete(from), wire.isCut || to.end()))
    }
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  const mend = () => {
    for (const socket of sockets) socket.destroy()
    wire.isCut = false
  }
  onTestFinished(() => (mend(), void server.close()))
  return Object.assign(wire, { url: `http://127.0.0.1:${server.address().port}`, mend })
}

/** Every process that was started for this host's jails. */
function vmmsOf(platform, name) {
  const jails = fs.globSync('*', { cwd: path.join(platform.home, 'hosts', name, 'jails') })
  const pids = fs.readdirSync('/proc').filter((pid) => /^\d+$/.test(pid) && isAlive(pid))
  return pids.filter((pid) => jails.some((jail) => readProc(pid, 'cmdline').includes(jail))).map(Number)
}

/** As a machine that has burnt: its hostd, its VMs and its folder are gone. */
export async function destroyHost(platform, name) {
  const folder = path.join(platform.home, 'hosts', name)
  const pids = [Number(fs.readFileSync(path.join(folder, 'pid'), 'utf8')), ...vmmsOf(platform, name)]
  for (const pid of pids.filter(isAlive)) process.kill(pid, 'SIGKILL')
  await expect.poll(() => pids.filter(isAlive)).toEqual([])
  fs.rmSync(folder, { recursive: true })
}

export async function startExtraHost(platform, name, { wrapper = [], region, ...options } = {}) {
  const folder = path.join(platform.home, 'hosts', name)
  fs.mkdirSync(folder)
  let child
  const port = () => Number(readProc(child.pid, `root${folder}/port`))
  const wires = [await startWire(() => Number(new URL(platform.url).port)), await startWire(port)]
  const given = {
    name,
    folder,
    workerUrl: wires[0].url,
    url: wires[1].url,
    guestFiles: GUEST_FILES,
    accelerator: 'tcg',
  }
  const [program, ...args] = [
    ...wrapper,
    process.execPath,
    path.join(root, 'hostd/main.ts'),
    'run',
    JSON.stringify({ ...given, ...options }),
  ]
  const log = fs.openSync(path.join(platform.home, 'logs', `${name}.log`), 'a')
  const { joinToken } = await platform.catnap.hosts.add({ name, region })
  child = spawn(program, args, {
    stdio: ['ignore', log, log],
    env: { ...process.env, CATNAP_JOIN_TOKEN: joinToken, FOLDER: folder },
  })
  const exited = once(child, 'exit')
  onTestFinished(async () => {
    await platform.api('DELETE', `/v1/hosts/${name}?force=true`, undefined, { key: platform.operatorKey })
    child.kill('SIGCONT')
    child.kill('SIGTERM')
    await exited
  })
  await expect.poll(async () => (await platform.catnap.hosts.get(name)).state).toBe('ready')
  return {
    pid: child.pid,
    cut: () => wires.forEach((wire) => (wire.isCut = true)),
    mend: () => wires.forEach((wire) => wire.mend()),
  }
}
