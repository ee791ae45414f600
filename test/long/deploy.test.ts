import fs from 'node:fs'
import { expect, test } from 'vitest'
import { runExample } from '../deploy/cli.ts'
import { DOMAINS, StandIn } from '../deploy/stand-in.ts'
import { blockWith } from '../manual/blocks.ts'

test('a deployment goes on after a failure at each step, is upgraded and adopted, and keeps its master key', async () => {
  const cloudflare = await StandIn.start()
  const succeed = async (args) => {
    const { status, stderr } = await cloudflare.deploy(args)
    expect(status, stderr).toBe(0)
  }
  const projects = async () => (await cloudflare.query('SELECT id FROM projects'))[0].results
  await succeed([...DOMAINS, '--dry-run'])
  expect(cloudflare.changes).toEqual([])

  const keys = new Set()
  const steps = [
    /POST .*database$/,
    /POST .*buckets$/,
    /query$/,
    /PUT .*scripts\/catnap$/,
    /PUT .*records$/,
    /POST .*dns_records$/,
  ]
  for (const step of [...steps, /v1\/health$/, /v1\/projects$/]) {
    cloudflare.losesReplyTo = step
    const { status, stderr } = await cloudflare.deploy([...DOMAINS, '--patience', '0'])
    expect([status, stderr]).toEqual([1, expect.stringMatching(/The reply was lost|400[^]*Run the same command again/)])
    keys.add(cloudflare.saved.masterKey)
  }
  cloudflare.losesReplyTo = null
  await succeed(['--var', 'LEASE_SECONDS=45'])
  const [masterKey] = keys
  expect([keys.size, cloudflare.databases.length, cloudflare.buckets.length, cloudflare.records.length]).toEqual([
    1, 1, 1, 1,
  ])
  expect(await projects()).toHaveLength(1)

  const before = { ...cloudflare.saved }
  // Even a file with a wrong key does not replace the Worker's.
  fs.writeFileSync(cloudflare.file, JSON.stringify({ ...before, masterKey: 'x'.repeat(43) }))
  const upgraded = await runExample(blockWith('docs/upgrades.md', '--dry-run'), { env: cloudflare.env })
  expect(upgraded.status, upgraded.stderr).toBe(0)
  expect([cloudflare.binding('MASTER_KEY').text, cloudflare.binding('LEASE_SECONDS').text]).toEqual([masterKey, '45'])
  expect(cloudflare.saved.apiKey).toBe(before.apiKey)

  fs.rmSync(cloudflare.file)
  await succeed([...DOMAINS, '--adopt'])
  expect(cloudflare.saved).toMatchObject({
    id: before.id,
    masterKey: null,
    operatorKey: cloudflare.binding('OPERATOR_KEY').text,
  })
  expect(cloudflare.saved.operatorKey).not.toBe(before.operatorKey)
  expect(cloudflare.binding('MASTER_KEY').text).toBe(masterKey)
  expect(await projects()).toHaveLength(1)
})
