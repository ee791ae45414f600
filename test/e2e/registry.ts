// Debian's docker-registry, and images that a test puts together layer by layer.
import { execFileSync, spawn } from 'node:child_process'
import { createHash } from 'node:crypto'
import { once } from 'node:events'
import fs from 'node:fs'
import path from 'node:path'
import zlib from 'node:zlib'
import { Header } from 'tar'
import { afterAll, beforeAll, vi } from 'vitest'
import { webServer } from './internet.ts'

const PORT = 5000
const LOCAL = `http://127.0.0.1:${PORT}`
export const REGISTRY = `registry.test:${PORT}`
export const INSECURE = { registries: { [REGISTRY]: { insecure: true } } }

const digestOf = (bytes) => `sha256:${createHash('sha256').update(bytes).digest('hex')}`

/** Each entry is a tar header's fields, and a `content`. */
export function layer(entries) {
  const blocks = entries.flatMap(({ content = '', ...fields }) => {
    const [bytes, block] = [Buffer.from(content), Buffer.alloc(512)]
    new Header({
      type: 'File',
      mode: 0o644,
      uid: 0,
      gid: 0,
      mtime: new Date(1e12),
      size: bytes.length,
      ...fields,
    }).encode(block)
    return [block, bytes, Buffer.alloc(-bytes.length & 511)]
  })
  return Buffer.concat([...blocks, Buffer.alloc(1024)])
}

export const folder = (name, fields) => ({ path: `${name}/`, type: 'Directory', mode: 0o755, ...fields })

/** It has no glibc, no bash and none of our packages. */
export function busyboxLayer() {
  const applets = execFileSync('/bin/busybox', ['--list'], { encoding: 'utf8' }).trim().split('\n')
  return layer([
    ...['bin', 'etc', 'root', 'usr', 'usr/bin'].map((name) => folder(name)),
    folder('tmp', { mode: 0o1777 }),
    { path: 'bin/busybox', mode: 0o755, content: fs.readFileSync('/bin/busybox') },
    ...applets
      .filter((name) => name !== 'busybox')
      .map((name) => ({ path: `bin/${name}`, type: 'SymbolicLink', linkpath: 'busybox' })),
    { path: 'usr/bin/env', type: 'SymbolicLink', linkpath: '/bin/busybox' },
    { path: 'etc/passwd', content: 'root:x:0:0::/root:/bin/sh\napp:x:1234:1234::/home/app:/bin/sh\n' },
    { path: 'etc/group', content: 'root:x:0:\napp:x:1234:\n' },
    { path: 'etc/resolv.conf' },
  ])
}

async function put(url, body, type = 'application/octet-stream') {
  const response = await fetch(url, { method: 'PUT', body, headers: { 'content-type': type } })
  if (!response.ok) throw new Error(`the registry answered ${response.status}: ${await response.text()}`)
}

/** Returns the image's digest. */
export async function push(reference, layers, config = {}, architecture = 'amd64') {
  const [name, tag = 'latest'] = reference.split(':')
  const upload = async (bytes, kind) => {
    const { headers } = await fetch(`${LOCAL}/v2/${name}/blobs/uploads/`, { method: 'POST' })
    await put(`${headers.get('location')}&digest=${digestOf(bytes)}`, bytes)
    return { mediaType: `application/vnd.oci.image.${kind}`, digest: digestOf(bytes), size: bytes.length }
  }
  const image = {
    architecture,
    os: 'linux',
    config,
    rootfs: { type: 'layers', diff_ids: layers.map(digestOf) },
    history: layers.map(() => ({ created: '2020-01-01T00:00:00Z' })),
  }
  const mediaType = 'application/vnd.oci.image.manifest.v1+json'
  const manifest = {
    schemaVersion: 2,
    mediaType,
    config: await upload(Buffer.from(JSON.stringify(image)), 'config.v1+json'),
    layers: await Promise.all(layers.map((each) => upload(zlib.gzipSync(each), 'layer.v1.tar+gzip'))),
  }
  await put(`${LOCAL}/v2/${name}/manifests/${tag}`, JSON.stringify(manifest), mediaType)
  return digestOf(JSON.stringify(manifest))
}

/** For all the tests of a file. It has the image `busybox`. */
export function useRegistry(platform) {
  let child
  beforeAll(async () => {
    const file = path.join(platform.scratch, 'registry.yml')
    const storage = { filesystem: { rootdirectory: path.join(platform.scratch, 'registry') } }
    fs.writeFileSync(file, JSON.stringify({ version: '0.1', storage, http: { addr: `127.0.0.1:${PORT}` } }))
    child = spawn('docker-registry', ['serve', file], { stdio: 'ignore' })
    await vi.waitFor(() => fetch(`${LOCAL}/v2/`), { timeout: 60_000 })
    await push('busybox', [busyboxLayer()], { Cmd: ['sh'] })
  })
  afterAll(async () => {
    child.kill()
    await once(child, 'exit')
  })
}

/** The same registry behind TLS and a password, until the test ends. Returns its host. */
export async function privateFront(credentials) {
  const server = await webServer(async ({ url, method, headers }, response) => {
    if (headers.authorization !== `Basic ${btoa(credentials)}`)
      return response.writeHead(401, { 'www-authenticate': 'Basic realm="test"' }).end()
    const answer = await fetch(LOCAL + url, { method, headers: { accept: headers.accept ?? '*/*' } })
    response.writeHead(answer.status, Object.fromEntries(answer.headers)).end(Buffer.from(await answer.arrayBuffer()))
  })
  return `private-registry.test:${server.port}`
}
