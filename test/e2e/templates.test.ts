// What needs no builder. test/long/templates.test.ts has the builds.
import { expect, test } from 'vitest'
import { failure, usePlatform } from './platform.ts'

const platform = usePlatform()
const post = (fields, options) => platform.api('POST', '/v1/templates', { name: 'app', ...fields }, options)
/** No host is there, so the build waits. */
const WAITING = { image: 'debian', region: 'nowhere' }

test('a request that cannot be built is refused with its cause', async () => {
  for (const [fields, problem] of [
    [{}, /one of dockerfile, image/],
    [{ image: 'a', dockerfile: 'FROM a' }, /one of dockerfile, image/],
    [{ name: 'docker', image: 'a' }, /built-in/],
    [{ dockerfile: './Dockerfile' }, /no FROM/],
    [{ dockerfile: { path: 'Dockerfile' } }, /context: is required/],
    [{ dockerfile: 'FROM a', context: { files: { '../out': '' } } }, /within the context/],
    [{ image: 'https://ghcr.io/a' }, /scheme/],
    [{ image: 'a', tags: ['7'] }, /not a number/],
    [{ image: 'a', registries: { 'ghcr.io': { username: 'me', secret: 'unknown' } } }, /no secret "unknown"/],
    [{ devcontainer: '{\n  "image": "a",\n  oops\n}' }, /line 3/],
    [{ compose: 'services: {}', start: 'run' }, /not for compose/],
  ])
    expect(await post(fields)).toMatchObject(failure(400, 'invalid_request', problem))
  expect(await platform.api('DELETE', '/v1/templates/base')).toMatchObject(failure(400, 'invalid_request', /built in/))
  expect(await platform.catnap.templates.get('docker')).toMatchObject({ state: 'ready', kind: 'builtIn' })
})

test("a build is begun once, is its project's alone, and fails at its deadline or is cancelled with nothing left", async () => {
  const { templates } = platform.catnap
  const once = { headers: { 'Idempotency-Key': 'build' } }
  const [first, repeat] = [
    await post({ ...WAITING, timeoutSeconds: 1 }, once),
    await post({ ...WAITING, timeoutSeconds: 1 }, once),
  ]
  expect([first.status, first.body.state, repeat.body.id]).toEqual([202, 'building', first.body.id])
  await expect(templates.wait('app')).rejects.toMatchObject({
    code: 'build_failed',
    message: expect.stringMatching(/timeoutSeconds/),
  })

  const devcontainer = '{"image": "a", "mounts": []}'
  const second = await templates.begin({
    name: 'app',
    devcontainer,
    region: 'nowhere',
    context: { archive: 'the archive' },
  })
  expect(second).toMatchObject({ version: 2, warnings: [expect.stringContaining('"mounts"')] })
  expect([platform.stored('contexts/').length, platform.filesWith('the archive', 'worker')]).toEqual([1, []])
  await expect(platform.sandbox({ template: 'app' })).rejects.toMatchObject({
    status: 409,
    message: expect.stringMatching(/still being built/),
  })
  const { catnap: stranger } = await platform.project()
  for (const call of [
    () => stranger.templates.get(second.id),
    () => stranger.sandboxes.create({ template: second.id }),
  ])
    await expect(call()).rejects.toMatchObject({ code: 'template_not_found' })

  await templates.delete('app')
  await expect
    .poll(async () => [platform.stored('contexts/'), await Array.fromAsync(platform.catnap.sandboxes.list())])
    .toEqual([[], []])
  expect(await platform.api('GET', '/v1/templates/app')).toMatchObject(failure(404, 'template_not_found'))
})
