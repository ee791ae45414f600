// A Worker that goes to each limit, or past it, when asked to.
import { DurableObject } from 'cloudflare:workers'

const marks = (count) => Array.from({ length: count }, () => '?').join()
const ones = (count) => Array.from({ length: count }, () => 1)

async function multipart(env, sizes) {
  const upload = await env.BLOBS.createMultipartUpload(crypto.randomUUID())
  const parts = []
  for (const size of sizes) parts.push(await upload.uploadPart(parts.length + 1, new Uint8Array(size)))
  await upload.complete(parts)
}

const fetchAll = (url, count) => Promise.all(ones(count).map(async () => (await fetch(url)).text()))

const IN_WORKER = {
  parameters: (env, count) =>
    env.DATABASE.prepare(`SELECT 1 IN (${marks(count)})`)
      .bind(...ones(count))
      .all(),
  row: (env, bytes) => env.DATABASE.prepare('SELECT length(?)').bind('x'.repeat(bytes)).all(),
  like: (env, bytes) => env.DATABASE.prepare("SELECT 'a' LIKE ?").bind('x'.repeat(bytes)).all(),
  statement: (env, bytes) => env.DATABASE.prepare('SELECT 1'.padEnd(bytes)).all(),
  queries: (env, count) => env.DATABASE.batch(ones(count).map(() => env.DATABASE.prepare('SELECT 1'))),
  key: (env, bytes) => env.BLOBS.put('k'.repeat(bytes), ''),
  deletes: (env, count) => env.BLOBS.delete(ones(count).map((_, index) => String(index))),
  writes: (env, count) => Promise.all(ones(count).map(() => env.BLOBS.put(`written ${count} times`, ''))),
  lengthless: (env) => env.BLOBS.put('stream', new Response('x').body.pipeThrough(new TransformStream())),
  multipart,
  fetch: (env, [url, count]) => fetchAll(url, count),
}

export class Offender extends DurableObject {
  objectParameters(count) {
    this.ctx.storage.sql.exec(`SELECT 1 IN (${marks(count)})`, ...ones(count))
  }

  objectRow(bytes) {
    this.ctx.storage.sql.exec('SELECT length(?)', new Uint8Array(bytes))
  }

  objectValue(bytes) {
    this.ctx.storage.kv.put('k', 'x'.repeat(bytes - 1))
  }

  objectLike(bytes) {
    this.ctx.storage.sql.exec("SELECT 'a' LIKE ?", 'x'.repeat(bytes)).toArray()
  }

  attachment(bytes) {
    const [socket] = Object.values(new WebSocketPair())
    this.ctx.acceptWebSocket(socket)
    // A text is stored with 5 bytes before it, or 6 from 16 KiB.
    socket.serializeAttachment('x'.repeat(bytes - 5))
  }

  async objectFetch(url) {
    await fetchAll(url, 1)
  }
}

export default {
  async fetch(request, env) {
    const [name, amount] = await request.json()
    try {
      await (IN_WORKER[name] ? IN_WORKER[name](env, amount) : env.OFFENDER.getByName('one')[name](amount))
      return new Response('allowed')
    } catch (error) {
      return new Response(error.message)
    }
  },
}
