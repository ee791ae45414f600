// An installed host, its upgrade, and what an operator watches.
import { spawnSync } from 'node:child_process'
import fs from 'node:fs'
import path from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { PORTS } from '../../cli/host-install/layout.ts'
import { catnap, runExample } from '../deploy/cli.ts'
import { Machine } from '../deploy/systemd.ts'
import { newFolder, ROOT } from '../folders.ts'
import { blockWith } from '../manual/blocks.ts'
import { failure, isAlive, LONG, Platform, sh, shareBases, SMALL, startKeeper, usePlatform } from './platform.ts'

const platform = usePlatform()
const MONITOR = `http://127.0.0.1:${PORTS.monitor}`
const asOperator = () => ({ CATNAP_URL: platform.url, CATNAP_OPERATOR_KEY: platform.operatorKey })

async function succeeding(running) {
  const { status, stdout, stderr } = await running
  expect(status, stderr).toBe(0)
  return stdout
}

/** Prometheus accepts it, and it has the metrics that the manual lists under the heading. */
function expectAsDocumented(text, heading) {
  const { status, stderr } = spawnSync('promtool', ['check', 'metrics'], { input: text, encoding: 'utf8' })
  expect(status, stderr).toBe(0)
  const section = fs
    .readFileSync(path.join(ROOT, 'docs/monitoring.md'), 'utf8')
    .split(`## ${heading}\n`)[1]
    .split('\n## ')[0]
  expect(new Set(text.match(/(?<=^# TYPE )catnap_\w+/gm))).toEqual(new Set(section.match(/(?<=^\| `)catnap_\w+/gm)))
}

/** Another version of the package, as npm would put it in the place of this one. */
function newPackage(version) {
  const folder = newFolder()
  for (const name of ['cli', 'hostd', 'protocol', 'sdk', 'setup', 'guest/image', 'dist/guest.json'])
    fs.cpSync(path.join(ROOT, name), path.join(folder, name), { recursive: true })
  fs.symlinkSync(path.join(ROOT, 'node_modules'), path.join(folder, 'node_modules'))
  const manifest = JSON.parse(fs.readFileSync(path.join(ROOT, 'package.json'), 'utf8'))
  fs.writeFileSync(path.join(folder, 'package.json'), JSON.stringify({ ...manifest, version }))
  return folder
}

/** In a region of its own, with a sandbox. */
async function installHost(name) {
  const machine = await Machine.start()
  const { joinToken } = await platform.catnap.hosts.add({ name, region: name })
  const folder = machine.at('var/lib/catnap/host')
  fs.writeFileSync(machine.at('options.json'), JSON.stringify({ accelerator: 'tcg', uploadSeconds: null, spareVms: 0 }))
  const flags = ['--name', name, '--worker-url', platform.url, '--url', `http://127.0.0.1:${PORTS.hostd}`]
  const more = ['--allow-emulation', '--options', machine.at('options.json'), '--no-tunnel', '--no-check']
  // From outside first, where the guest's image can be linked and need not be copied.
  await succeeding(catnap(['host', 'install', ...flags, ...more, '--root', machine.root]))
  const inside = { ...machine.inside, input: `${joinToken}\n` }
  await succeeding(catnap(['host', 'install', ...more, '--join-token-file', '-'], inside))
  shareBases(process.env.CATNAP_TEST_BASES, path.join(folder, 'bases'))
  const sandbox = await platform.sandbox({ region: name })
  shareBases(path.join(folder, 'bases'), process.env.CATNAP_TEST_BASES)
  const pidIn = (file) => Number(fs.readFileSync(path.join(folder, file), 'utf8'))
  return { machine, sandbox, hostdPid: () => pidIn('pid'), vmmPid: () => pidIn(`sandboxes/${sandbox.id}/vmm.pid`) }
}

const scrape = async () => (await fetch(`${MONITOR}/metrics`)).text()

test('an upgrade leaves the VMM and its processes running, and a stop saves them', async () => {
  const { machine, sandbox, hostdPid, vmmPid } = await installHost('rack-1')
  expect(fs.existsSync(machine.at('etc/catnap/join.env'))).toBe(false)
  const expectSameKeeper = await startKeeper(sandbox)
  const waiting = sandbox.exec('echo once >>count; until [ -e go ]; do sleep 0.2; done; cat count')
  await sh(sandbox, 'until [ -e count ]; do sleep 0.1; done')
  const [oldHostd, vmm] = [hostdPid(), vmmPid()]

  const from = newPackage('9.9.9')
  await succeeding(catnap(['host', 'upgrade', '--no-check'], { ...machine.inside, from }))
  fs.rmSync(from, { recursive: true })
  await sandbox.files.write('go', '')
  expect(await waiting).toMatchObject({ exitCode: 0, stdout: 'once\n' })
  await expectSameKeeper()
  expect([isAlive(oldHostd), vmmPid(), isAlive(vmm)]).toEqual([false, vmm, true])
  expect(await sandbox.refresh()).toMatchObject({ generation: 1, recovery: null })

  const metrics = await scrape()
  expectAsDocumented(metrics, "A host's metrics")
  expect(metrics).toMatch(/^catnap_host_info\{version="9\.9\.9",release="9\.9\.9-\w+",accelerator="tcg"\} 1$/m)
  expect(metrics).toContain('catnap_host_sandboxes{phase="running"} 1')
  expect(metrics).toContain('catnap_host_wake_seconds_count{from="frozen"} 1')
  expect(await (await fetch(`${MONITOR}/health`)).json()).toEqual({ ok: true, problems: [], hasLease: true })
  // The port that the tunnel leads to has neither.
  for (const route of ['health', 'metrics'])
    expect((await fetch(`http://127.0.0.1:${PORTS.hostd}/${route}`)).status).toBe(401)

  await machine.systemctl('stop', 'catnap-hostd.service')
  expect(isAlive(vmm)).toBe(false)
  await machine.systemctl('start', 'catnap-hostd.service')
  await expectSameKeeper()
  expect(machine.logs.filter(({ level }) => level === 'error' || level === 'fatal')).toEqual([])
})

test(
  'a release that does not start is undone, one can be gone back from, and the VM outlives it all',
  LONG,
  async () => {
    const { machine, sandbox, vmmPid } = await installHost('rack-2')
    const [expectSameKeeper, vmm] = [await startKeeper(sandbox), vmmPid()]
    const upgrade = (from, ...flags) => catnap(['host', 'upgrade', ...flags], { ...machine.inside, from })
    const broken = newPackage('6.6.6')
    fs.writeFileSync(path.join(broken, 'hostd/main.ts'), 'process.exit(1)')
    const before = machine.calls.length
    expect(await upgrade(broken)).toMatchObject({ status: 1 })
    expect(machine.calls.slice(before).join()).not.toContain('restart')
    const undone = await upgrade(broken, '--no-check', '--patience', '2')
    expect(undone).toMatchObject({ status: 1, stderr: expect.stringContaining('restarted with its earlier release') })
    await expectSameKeeper()

    const astray = [
      '--worker-url',
      'http://127.0.0.1:1',
      '--allow-emulation',
      '--no-tunnel',
      '--no-check',
      '--patience',
      '2',
    ]
    expect(await catnap(['host', 'install', ...astray], machine.inside)).toMatchObject({ status: 1 })
    await expectSameKeeper()

    await succeeding(upgrade(newPackage('9.9.9'), '--no-check'))
    await succeeding(upgrade(ROOT, '--back', '--no-check'))
    expect(await scrape()).not.toContain('9.9.9')
    expect(fs.readdirSync(machine.at('var/lib/catnap/releases'))).toHaveLength(2)
    await succeeding(runExample(blockWith('docs/upgrades.md', 'host upgrade'), machine.inside))
    await expectSameKeeper()
    expect(vmmPid()).toBe(vmm)
    expect(
      await succeeding(runExample(blockWith('docs/monitoring.md', 'catnap health'), { env: asOperator() })),
    ).toContain('"hasLease":true')

    await sandbox.delete()
    await succeeding(catnap(['host', 'uninstall'], machine.inside))
    await expect(scrape()).rejects.toThrow(/fetch failed/)
  },
)

test("the Worker's deep check and metrics are the operator's, and say what is so", async () => {
  for (const route of ['/v1/health', '/v1/metrics']) {
    expect(await platform.api('GET', route)).toMatchObject(failure(403, 'forbidden'))
    expect(await platform.api('GET', route, undefined, { key: null })).toMatchObject(failure(401, 'unauthenticated'))
  }
  expect((await platform.catnap.platform.health()).components.filter(({ ok }) => ok)).toHaveLength(4)
  await platform.catnap.hosts.add({ name: 'unjoined', region: 'empty' })
  const metrics = await succeeding(catnap(['metrics'], { env: asOperator() }))
  expectAsDocumented(metrics, "The Worker's metrics")
  expect(metrics).toContain('catnap_fleet_host_state{host="local-1",region="default",state="ready"} 1')
  expect(metrics).toContain('catnap_fleet_ready_hosts{region="empty"} 0')
  expect(metrics).toMatch(/^catnap_database_bytes [1-9]/m)
})

test(
  'a copy of a stopped home, restored elsewhere, goes on with its processes, and is no use without its key',
  LONG,
  async () => {
    const [original, restored] = [new Platform(), new Platform()]
    onTestFinished(() => restored.destroy())
    original.home = path.join(original.scratch, '.catnap')
    restored.home = path.join(restored.scratch, '.catnap')
    await original.start()
    const sandbox = await original.catnap.sandboxes.create({ ...SMALL, env: { KEPT: 'yes' } })
    const expectSameKeeper = await startKeeper(sandbox)
    await original.stop()
    const cwd = newFolder()
    await succeeding(runExample(blockWith('docs/backup.md', 'umask'), { cwd, env: { HOME: original.scratch } }))
    await original.destroy()

    await succeeding(runExample(blockWith('docs/backup.md', '-xpf'), { cwd, env: { HOME: restored.scratch } }))
    fs.renameSync(path.join(restored.home, 'home.json'), path.join(cwd, 'home.json'))
    await expect(restored.start()).rejects.toThrow(/holds the key to this home's data/)
    fs.renameSync(path.join(cwd, 'home.json'), path.join(restored.home, 'home.json'))
    await restored.start()
    const same = await restored.catnap.sandboxes.get(sandbox.id)
    await expectSameKeeper.in(same)()
    expect([await sh(same, 'echo $KEPT'), restored.apiKey]).toEqual(['yes', original.apiKey])
  },
)
