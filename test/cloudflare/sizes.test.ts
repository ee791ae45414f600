// What ties catnap's own limits, and its bundle, to Cloudflare's.
import fs from 'node:fs'
import path from 'node:path'
import { gzipSync } from 'node:zlib'
import { expect, test } from 'vitest'
import { Env, Labels } from '../../protocol/fields.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { CHUNK_BYTES } from '../../protocol/snapshots.ts'
import { REQUEST_TIMEOUT_MS } from '../../worker/hosts/host-client.ts'
import { fanOut } from '../../worker/http/fan-out.ts'
import { requirePublic } from '../../worker/http/outbound.ts'
import { CLOUDFLARE } from './limits.ts'
import { readWorkerConfig } from './wrap.ts'

const root = path.resolve(import.meta.dirname, '../..')

test('the bundle and its variables can be uploaded', () => {
  const bundle = fs.readFileSync(path.join(root, 'dist/worker/index.js'))
  expect(gzipSync(bundle).length).toBeLessThan(CLOUDFLARE.gzippedScriptBytes)
  for (const value of Object.values(readWorkerConfig().vars))
    expect(value.length).toBeLessThan(CLOUDFLARE.variableBytes)
})

test('every class of object has a migration that gives it SQLite', () => {
  const { durable_objects: objects, migrations } = readWorkerConfig()
  const created = migrations.flatMap((migration) => migration.new_sqlite_classes ?? [])
  expect(new Set(created)).toEqual(new Set(objects.bindings.map((binding) => binding.class_name)))
})

test('a body that the Worker reads whole fits a request, and five copies of it fit an isolate', () => {
  expect(LIMITS.requestBytes).toBe(CLOUDFLARE.requestBytes)
  for (const bytes of [LIMITS.jsonBodyBytes, LIMITS.recordingBytes, LIMITS.contextPartBytes, CHUNK_BYTES])
    expect(5 * bytes).toBeLessThan(Math.min(CLOUDFLARE.requestBytes, CLOUDFLARE.isolateBytes))
})

test('a call is answered, and a host given up on, before Cloudflare cuts a silent connection', () => {
  expect(Math.max(LIMITS.callWaitMs, REQUEST_TIMEOUT_MS)).toBeLessThan(CLOUDFLARE.silentOriginMs)
})

test('what is stored as one row, or deleted in one call, fits', () => {
  const { envBytes, labelsBytes, policyBytes, servicesBytes } = LIMITS
  expect(envBytes + labelsBytes + policyBytes + servicesBytes).toBeLessThan(0.75 * CLOUDFLARE.rowBytes)
  expect(LIMITS.buildRequestBytes).toBeLessThan(CLOUDFLARE.rowBytes)
  expect(LIMITS.contextParts).toBeLessThanOrEqual(CLOUDFLARE.keysPerDelete)
})

test('variables and labels are measured as they are stored', () => {
  const filled = (letter) =>
    Object.fromEntries(Array.from({ length: 64 }, (_, index) => [`K${index}`, letter.repeat(4096)]))
  for (const schema of [Env, Labels]) {
    expect(schema.safeParse(filled('a')).success).toBe(true)
    expect(schema.safeParse(filled('\u0001')).error.message).toContain('bytes as JSON')
  }
})

test('a fan-out takes no more connections than there are', async () => {
  let [open, most] = [0, 0]
  await fanOut(Array.from({ length: 50 }), async () => {
    most = Math.max(most, ++open)
    await new Promise(setImmediate)
    open--
  })
  expect(most).toBe(CLOUDFLARE.awaitingHeaders)
})

test.each(['https://1.1.1.1/', 'https://[2606:4700::1]/', 'http://16843009/'])('%s is refused as a webhook', (url) => {
  expect(() => requirePublic({}, 'url', url)).toThrow(/IP address, and a Worker can only call a name/)
})
