import fs from 'node:fs'
import path from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import type { Command } from 'commander'
import type { HostOptionsInput } from '../../protocol/host-options.ts'
import { type Catnap, describeUsd, type Sandbox } from '../../sdk/index.ts'
import { savingsRows } from '../commands/billing.ts'
import { acceleratorOption } from '../commands/up.ts'
import { withThrowawayPlatform } from '../local/throwaway.ts'
import { table } from '../output.ts'

/** Draws a value that is never written down, tells it to whoever connects, and returns once it listens. */
const KEEPER = `
import os, socket
listener = socket.create_server(('127.0.0.1', 7000))
if os.fork():
    os._exit(0)
value = os.urandom(16).hex()
while True:
    with listener.accept()[0] as caller:
        caller.sendall(f'process {os.getpid()} holds {value}'.encode())
`
const NAP_SECONDS = 5
const ASK_KEEPER = 'cat </dev/tcp/127.0.0.1/7000'

function step(text: string): void {
  console.log(`\n${text}`)
}

function say(text: string): void {
  console.log(`   ${text}`)
}

async function output(sandbox: Sandbox, cmd: string | string[]): Promise<string> {
  const { exitCode, stdout, stderr } = await sandbox.exec(cmd)
  if (exitCode !== 0) throw new Error(`A command failed in the sandbox: ${stderr}`)
  return stdout
}

async function countDownToStandby(sandbox: Sandbox): Promise<void> {
  const startedMs = performance.now()
  const elapsedSeconds = (): number => (performance.now() - startedMs) / 1000
  process.stdout.write('   ')
  for (let shown = Infinity; (await sandbox.refresh()).state === 'running'; await sleep(100)) {
    const left = Math.ceil(sandbox.info.idleSeconds - elapsedSeconds())
    if (left < shown && left > 0) process.stdout.write(`${(shown = left)} `)
    if (elapsedSeconds() > 120)
      throw new Error(`The sandbox stays awake because of: ${sandbox.info.awakeBecause.join(', ')}.`)
  }
  const { state, tier, stateReason } = sandbox.info
  console.log()
  say(`${state} (${tier}) after ${elapsedSeconds().toFixed(1)} s, because it was ${stateReason}`)
}

async function wakeAndCompare(sandbox: Sandbox, expected: string): Promise<void> {
  const startedMs = performance.now()
  const answer = await output(sandbox, ASK_KEEPER)
  const totalMs = performance.now() - startedMs
  if (answer !== expected) throw new Error(`The sandbox changed in its sleep: "${expected}" became "${answer}".`)
  const { lastWake, accelerator } = await sandbox.refresh()
  say(`${answer}: the same process and value`)
  say(
    `woke from ${lastWake?.from} in ${lastWake?.ms.toFixed(1)} ms; ${totalMs.toFixed(0)} ms with the command (accelerator: ${accelerator})`,
  )
}

async function sleepToDisk(sandbox: Sandbox, home: string): Promise<void> {
  const pidFile = path.join(home, 'hosts', sandbox.info.host ?? '', 'sandboxes', sandbox.id, 'vmm.pid')
  const pid = Number(fs.readFileSync(pidFile, 'utf8'))
  say(`its QEMU is process ${pid}`)
  const { state, tier } = await sandbox.standby({ tier: 'disk' })
  if (fs.existsSync(`/proc/${pid}`) || fs.existsSync(pidFile)) throw new Error('The sandbox still has a QEMU process.')
  const storedMiB = (await sandbox.usage()).storedBytes / 2 ** 20
  say(
    `${state} (${tier}): process ${pid} is gone, and the sandbox has no QEMU process, just ${storedMiB.toFixed(1)} MiB on disk`,
  )
}

async function nap(sandbox: Sandbox): Promise<void> {
  await sandbox.standby()
  const awakeCost = async (): Promise<string> => {
    const { cpu, memory } = (await sandbox.usage()).costMicroUsd
    return describeUsd(cpu + memory)
  }
  const before = await awakeCost()
  await sleep(NAP_SECONDS * 1000)
  say(`its CPU and memory had cost ${before} before, and ${await awakeCost()} after`)
}

async function demonstrate(catnap: Catnap, home: string): Promise<void> {
  step('1. Create a sandbox. The first of a size boots a base; later ones are restored from it.')
  const sandbox = await catnap.sandboxes.create({ name: 'demo', memoryMiB: 512 })
  say(`${sandbox.id} is ${sandbox.info.state} (accelerator: ${sandbox.info.accelerator})`)
  if (sandbox.info.accelerator === 'tcg') say('KVM is not in use, so it is emulated: slower, and no security boundary.')

  step('2. Start a process that holds a random value in memory.')
  await output(sandbox, ['python3', '-c', KEEPER])
  const first = await output(sandbox, ASK_KEEPER)
  say(first)

  step(`3. Leave it idle for ${sandbox.info.idleSeconds} seconds.`)
  await countDownToStandby(sandbox)
  step('4. Wake it with a command.')
  await wakeAndCompare(sandbox, first)
  step('5. Send it to disk.')
  await sleepToDisk(sandbox, home)
  step('6. Wake it with a command again.')
  await wakeAndCompare(sandbox, first)

  step(`7. Let it sleep for ${NAP_SECONDS} seconds.`)
  await nap(sandbox)
  await sandbox.delete()
  step('8. The bill, at the default prices. (`catnap up` runs a platform that you can keep.)')
  for (const line of table(savingsRows(await catnap.savings())).split('\n')) say(line)
}

export function addDemoCommand(program: Command): void {
  program
    .command('demo')
    .description('show a sandbox sleeping and waking, on a platform of its own')
    .addOption(acceleratorOption())
    .action(async ({ accelerator }: Pick<HostOptionsInput, 'accelerator'>) => {
      console.log('Starting the Worker and hostd…')
      await withThrowawayPlatform({ accelerator }, demonstrate)
    })
}
