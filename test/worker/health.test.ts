import path from 'node:path'
import { convertV4MiniflareOptions, Miniflare } from 'miniflare'
import { expect, onTestFinished, test } from 'vitest'
import { Catnap } from '../../sdk/index.ts'
import { readWorkerConfig } from '../cloudflare/wrap.ts'

test('a Worker without its tables and its master key says so in its deep check and its metrics', async () => {
  const folder = path.resolve(import.meta.dirname, '../../dist/worker')
  const runtime = new Miniflare(
    convertV4MiniflareOptions({
      cf: false,
      handleStructuredLogs: () => {},
      modulesRoot: folder,
      modules: [{ type: 'ESModule', path: path.join(folder, 'index.js') }],
      compatibilityDate: readWorkerConfig().compatibility_date,
      bindings: { OPERATOR_KEY: 'operator' },
      d1Databases: ['DATABASE'],
      r2Buckets: ['BLOBS'],
      durableObjects: { PLACEMENTS: { className: 'PlacementObject', useSQLite: true } },
    }),
  )
  onTestFinished(() => runtime.dispose())
  const { origin: url } = await runtime.ready
  const { platform } = new Catnap({ url, operatorKey: 'operator', maxRetries: 0 })
  expect((await fetch(`${url}/health`)).status).toBe(200)
  await expect(platform.health()).rejects.toMatchObject({
    status: 503,
    message: expect.stringContaining('database, keys.'),
  })
  expect((await platform.metrics()).match(/(?<=^catnap_component_up).*/gm)).toEqual([
    '{component="database"} 0',
    '{component="storage"} 1',
    '{component="objects"} 1',
    '{component="keys"} 0',
  ])
})
