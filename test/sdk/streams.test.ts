import { once } from 'node:events'
import http from 'node:http'
import { text } from 'node:stream/consumers'
import v8 from 'node:v8'
import vm from 'node:vm'
import { expect, onTestFinished, test, vi } from 'vitest'
import { DriveFiles } from '../../sdk/drives.ts'
import { Files } from '../../sdk/files.ts'
import { Transport } from '../../sdk/transport.ts'

v8.setFlagsFromString('--expose-gc')
const collectGarbage = vm.runInNewContext('gc')

test.each([
  ["a sandbox's file", (transport) => new Files(transport, '/sandbox').readStream('file')],
  ['an archive', (transport) => new Files(transport, '/sandbox').pack('folder')],
  ["a drive's file", (transport) => new DriveFiles(transport, '/drive').readStream('file')],
])('the stream of %s is whole, though garbage was collected before it was read', async (_, open) => {
  const server = http.createServer((_request, response) => response.end('content'))
  await once(server.listen(0, '127.0.0.1'), 'listening')
  onTestFinished(() => server.close().closeAllConnections())
  const url = `http://127.0.0.1:${server.address().port}`

  const stream = await open(new Transport({ url, key: 'key', keyVariable: 'KEY', fetch, maxRetries: 0 }))
  // A later response that is dropped shows when the collector has been round.
  const witness = { isCollected: false }
  const registry = new FinalizationRegistry(() => (witness.isCollected = true))
  await fetch(url).then((response) => registry.register(response, null))
  await vi.waitUntil(() => (collectGarbage(), witness.isCollected), { timeout: 30_000 })
  registry.unregister(witness)

  expect(await text(stream)).toBe('content')
})
