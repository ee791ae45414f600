import { expect, test } from 'vitest'
import { expectTraced, useConnectedPlatform, webServer } from '../e2e/internet.ts'
import { sh } from '../e2e/platform.ts'
import { INSECURE, privateFront, REGISTRY, useRegistry } from '../e2e/registry.ts'

const platform = useConnectedPlatform()
useRegistry(platform)
const ROOMY = { memoryMiB: 1024, diskMiB: 10_240 }

/** `web` passes on what `store`, which it finds by name, has in its memory alone. */
const PROJECT = {
  'web/Dockerfile': `FROM ${REGISTRY}/busybox\nCOPY ask /www/cgi-bin/\nARG PRICE\nRUN chmod +x /www/cgi-bin/ask; echo "$PRICE" >/www/price\nCMD ["httpd", "-f", "-p", "80", "-h", "/www"]`,
  'web/ask': '#!/bin/sh\nprintf "\\r\\n"; wget -qO- http://store:81/id',
}
const COMPOSE = `
services:
  web:
    build: web
    ports: ['8080:80']
    depends_on: [store]
  store:
    image: ${REGISTRY}/busybox
    tmpfs: /data
    command: sh -c 'cat /proc/sys/kernel/random/uuid >/data/id; exec httpd -f -p 81 -h /data'
`
const ask = (sandbox) =>
  sh(sandbox, 'curl -fsS --retry 30 --retry-all-errors --retry-delay 1 localhost:8080/cgi-bin/ask')

test('docker builds, runs and composes under the network policy, and its containers outlive a disk wake', async () => {
  const server = await webServer(undefined, { secure: false })
  const front = await privateFront('me:the-password')
  await platform.catnap.secrets.set('registry', { value: 'the-password', hosts: ['private-registry.test'] })
  const rules = ['private-registry.test', 'allowed.test'].map((host) => ({ host, action: 'allow' }))
  const sandbox = await platform.sandbox({
    template: 'docker',
    ...ROOMY,
    network: { default: 'deny', rules },
    secrets: { TOKEN: 'registry' },
  })
  await sh(
    sandbox,
    `echo "$TOKEN" | docker login -u me --password-stdin ${front}; docker pull ${front}/busybox; docker tag ${front}/busybox ${REGISTRY}/busybox`,
  )

  const fetches = `wget -qO- ${server.url('allowed.test')}; wget -O- ${server.url('denied.test')} 2>&1 | tail -1`
  expect(await sh(sandbox, ['docker', 'run', '--rm', `${REGISTRY}/busybox`, 'sh', '-c', fetches])).toMatch(
    /^hello.*403/,
  )
  expect(server.requests).toHaveLength(1)
  await expectTraced(sandbox, { type: 'egress.denied', host: 'denied.test' })

  for (const [name, text] of Object.entries({ ...PROJECT, 'compose.yaml': COMPOSE }))
    await sandbox.files.write(name, text)
  await sh(sandbox, 'docker build -t user-web web && docker compose up --detach')
  const id = await ask(sandbox)
  expect(id).toMatch(/^[0-9a-f-]{36}$/)
  await sandbox.update({ idleSeconds: 2 })
  await expect.poll(async () => (await sandbox.refresh()).state).toBe('standby')
  await sandbox.update({ idleSeconds: 600 })
  await sandbox.standby({ tier: 'disk' })
  expect(await ask(sandbox)).toBe(id)
  expect((await sandbox.refresh()).lastWake.from).toBe('disk')

  await sandbox.resume({ boot: true })
  expect(await sh(sandbox, 'docker images --format {{.Repository}}')).toContain('user-web')
})

test('a Compose template of two services is up in each new sandbox, and answers after a disk wake and a boot', async () => {
  const { templates } = platform.catnap
  const override = [
    '\uFEFFservices:',
    '  web: {build: {args: {PRICE: $$5}, shm_size: 1g}}',
    '  after: {build: {dockerfile_inline: FROM project-web}, command: [test, -e, /www/price], depends_on: [web]}',
  ]
  const files = { ...PROJECT, 'compose.override.yaml': override.join('\r\n') }
  const settings = { name: 'shop', compose: COMPOSE, context: { files }, ...INSECURE }
  expect((await templates.build(settings)).warnings).toEqual([expect.stringContaining('"build.shm_size"')])
  const sandbox = await platform.sandbox({ template: 'shop', ...ROOMY, network: { default: 'deny' } })
  const once = () => sh(sandbox, 'curl -fsS localhost:8080/cgi-bin/ask')
  const id = await once()
  expect(id).toMatch(/^[0-9a-f-]{36}$/)
  await sandbox.standby({ tier: 'disk' })
  expect(await once()).toBe(id)
  expect(await sh(sandbox, 'docker compose ps --services; curl -fsS localhost:8080/price')).toBe('store\nweb\n$5')
  await sandbox.resume({ boot: true })
  expect(await ask(sandbox)).not.toBe(id)

  await expect(platform.sandbox({ template: 'shop' })).rejects.toMatchObject({
    status: 400,
    message: expect.stringMatching(/cannot shrink/),
  })
  await expect(templates.build({ ...settings, compose: 'services:\n  web:\n    imag: x' })).rejects.toThrow(
    /imag is not allowed/,
  )
})
