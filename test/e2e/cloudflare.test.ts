// Calls that go to Cloudflare's limits, which the guards of test/cloudflare/ hold the Worker to.
import { expect, test } from 'vitest'
import { LIMITS } from '../../protocol/limits.ts'
import { sh, usePlatform } from './platform.ts'

const platform = usePlatform()

test('a recording and a part of a context can be written again faster than R2 allows', async () => {
  const har = { log: { version: '1.2', creator: { name: 'test', version: '1' }, entries: [] } }
  const { body: context } = await platform.api('POST', '/v1/build-contexts', {})
  const twice = (route, body) => [1, 2].map(() => platform.api('PUT', route, body))
  const replies = await Promise.all([
    ...twice('/v1/recordings/again', har),
    ...twice(`/v1/build-contexts/${context.id}/parts/0`, 'part'),
  ])
  expect(replies.map(({ status }) => status)).toEqual([200, 200, 204, 204])
})

test('a sandbox with its variables, labels and policy at their largest fits the rows of Cloudflare', async () => {
  // One wide letter makes V8 store a whole text at two bytes a letter, and JSON spells a control character in six.
  const textOf = (bytes, length = bytes) => {
    const controls = Math.ceil((bytes - length) / 5)
    return `語${'\u0001'.repeat(controls)}${'a'.repeat(bytes - 6 * controls - 32)}`
  }
  const filled = (count, text) => Object.fromEntries(Array.from({ length: count }, (_, index) => [`K${index}`, text]))
  const response = { status: 200, body: textOf(LIMITS.policyBytes / 8 - 256) }
  const rules = Array.from({ length: 8 }, (_, index) => ({ host: `${index}.example.com`, action: 'respond', response }))
  const sandbox = await platform.sandbox({
    labels: filled(LIMITS.labelCount, textOf(LIMITS.labelsBytes / LIMITS.labelCount, LIMITS.labelValueLength)),
    env: filled(8, textOf(LIMITS.envBytes / 8)),
    network: { default: 'deny', rules },
  })
  await sh(sandbox, ['true'])
  const listed = async () => (await Array.fromAsync(platform.catnap.sandboxes.list())).map(({ id }) => id)
  await expect.poll(listed).toContain(sandbox.id)
})
