import { once } from 'node:events'
import http from 'node:http'
import path from 'node:path'
import { getRequestListener } from '@hono/node-server'
import { hasErrno, readIfPresent, replaceFile } from '../durable-files.ts'
import { MAX_HEADER_BYTES, responseToUpgrade } from '../sockets/http.ts'

/** Longer than any peer keeps an idle connection, so that none is closed under a new request. */
const KEEP_ALIVE_MS = 600_000

async function listen(server: http.Server, port: number, address: string): Promise<number> {
  await once(server.listen({ port, host: address, backlog: 4096 }), 'listening')
  const bound = server.address()
  return typeof bound === 'object' && bound ? bound.port : port
}

/** With port 0 it takes the one it had last time if that is free, since sandboxes remember their host's URL. */
export async function serve(
  fetch: Parameters<typeof getRequestListener>[0],
  { port, listen: address, folder }: { port: number; listen: string; folder: string },
): Promise<{ server: http.Server; port: number }> {
  const listener = getRequestListener(fetch)
  // An upload may take any time. Transfers that stall are ended where they are made.
  const options = { keepAliveTimeout: KEEP_ALIVE_MS, requestTimeout: 0, maxHeaderSize: MAX_HEADER_BYTES }
  const server = http.createServer(options, (request, response) => void listener(request, response))
  server.on('upgrade', (request, _, head) => {
    const response = responseToUpgrade(request, head)
    if (response) void listener(request, response)
  })
  if (port !== 0) return { server, port: await listen(server, port, address) }

  const portFile = path.join(folder, 'port')
  const bound = await listen(server, Number(readIfPresent(portFile) ?? 0), address).catch((error: unknown) => {
    if (!hasErrno(error, 'EADDRINUSE')) throw error
    return listen(server, 0, address)
  })
  await replaceFile(portFile, `${bound}\n`)
  return { server, port: bound }
}
