import { Duplex } from 'node:stream'
import tls from 'node:tls'
import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { classify } from '../../../hostd/egress/greeting.ts'

function helloOf(options) {
  return new Promise((resolve) => {
    const socket = new Duplex({ read() {}, write: (bytes) => resolve(bytes) })
    tls.connect({ socket, ...options })
  })
}

/** The same handshake in records of this size. */
function inRecords(hello, size) {
  const records = []
  for (let start = 5; start < hello.length; start += size) {
    const part = hello.subarray(start, start + size)
    records.push(Buffer.of(0x16, 3, 1, part.length >> 8, part.length), part)
  }
  return Buffer.concat(records)
}

test("a client's name is found however its hello is cut, and not before it is whole", async () => {
  await fc.assert(
    fc.asyncProperty(fc.domain(), fc.integer({ min: 100, max: 3000 }), fc.nat(), async (servername, size, cut) => {
      const hello = inRecords(await helloOf({ servername }), size)
      expect(classify(hello)).toEqual({ protocol: 'tls', serverName: servername, offersHttp: null })
      expect(classify(hello.subarray(0, cut % hello.length))).toBeNull()
    }),
    { numRuns: 50 },
  )
  expect(classify(await helloOf({ ALPNProtocols: ['h2'] }))).toEqual({
    protocol: 'tls',
    serverName: null,
    offersHttp: false,
  })
})

test('a damaged hello never throws, and is never taken for another protocol', async () => {
  const hello = await helloOf({ servername: 'a.test', ALPNProtocols: ['h2', 'http/1.1'] })
  await fc.assert(
    fc.property(fc.array(fc.tuple(fc.integer({ min: 2, max: 300 }), fc.nat(255)), { maxLength: 4 }), (changes) => {
      const damaged = Buffer.from(hello)
      for (const [at, byte] of changes) damaged[at] = byte
      expect([undefined, 'tls', 'malformed-tls']).toContain(classify(damaged)?.protocol)
    }),
    { numRuns: 3000 },
  )
})

test('a request line is waited for, and other protocols are not', async () => {
  await fc.assert(
    fc.property(fc.constantFrom('GET', 'M-SEARCH'), fc.webPath(), fc.nat(), (method, path, cut) => {
      const line = Buffer.from(`${method} /${path} HTTP/1.1\r\n`)
      expect([classify(line), classify(line.subarray(0, cut % line.length))]).toEqual([{ protocol: 'http' }, null])
    }),
  )
  for (const text of ['SSH-2.0-OpenSSH\r\n', 'GET key\r\n', 'EHLO a\r\n', '\0\0\0\b', 'PRI * HTTP/2.0\r\n'])
    expect(classify(Buffer.from(text))).toEqual({ protocol: 'tcp' })
})
