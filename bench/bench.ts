// What the parts of the benchmark share.
import fs from 'node:fs'
import path from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import type { ClientFile } from '../cli/local/home.ts'
import { withThrowawayPlatform } from '../cli/local/throwaway.ts'
import type { HostOptionsInput } from '../protocol/host-options.ts'
import type { Catnap, Sandbox, Tier } from '../sdk/index.ts'
import type { Report } from './report.ts'
import type { Samples } from './samples.ts'

export const SIZE = { vcpus: 1, memoryMiB: 512 }
export const ROUNDS_PER_TRANSFER = 20
/** Before each timed call, so that all start alike: the last one's after-work is done, and what is made ahead is there. */
const REST_MS = { call: 300, restore: 1000 }

export interface Bench {
  rounds: number
  heldMiB: number
  saves: number
  sleepers: number
  burst: number
  hosts: number
  records: number
  accelerator: HostOptionsInput['accelerator']
  /** Is removed at the end. */
  scratch: string
  report: Report
}

export interface Stage {
  catnap: Catnap
  client: ClientFile
  home: string
  hostFolder: string
}

/** Unless it is asked to, the platform uploads nothing behind the timed calls. */
export function onPlatform(
  { accelerator, report }: Bench,
  options: Partial<HostOptionsInput>,
  work: (stage: Stage) => Promise<void>,
): Promise<void> {
  return withThrowawayPlatform({ accelerator, uploadSeconds: null, ...options }, async (catnap, home, client) => {
    for await (const host of catnap.hosts.list()) report.accelerator = host.accelerator ?? undefined
    await work({ catnap, client, home, hostFolder: path.join(home, 'hosts', 'local-1') })
  })
}

export function rest(after: keyof typeof REST_MS = 'call'): Promise<void> {
  return sleep(REST_MS[after])
}

export async function run(sandbox: Sandbox, cmd: string | string[]): Promise<void> {
  const { exitCode, stderr } = await sandbox.exec(cmd)
  if (exitCode !== 0) throw new Error(`a command ended with ${exitCode}: ${stderr}`)
}

export function runTrue(sandbox: Sandbox): Promise<void> {
  return run(sandbox, ['/bin/true'])
}

/** Times a call to a sandbox that is asleep in this tier, and returns hostd's share in milliseconds. */
export async function timeWake(
  samples: Samples,
  name: string,
  sandbox: Sandbox,
  tier: Tier,
  call: (sandbox: Sandbox) => Promise<unknown> = runTrue,
): Promise<number> {
  await sandbox.standby({ tier })
  await rest()
  await samples.time(name, () => call(sandbox))
  const { lastWake } = await sandbox.refresh()
  if (lastWake?.from !== tier) throw new Error(`the wake was from ${lastWake?.from}, not ${tier}`)
  return lastWake.ms
}

/** Bytes that neither compress nor repeat, which are quick to make even under emulation. */
const HOLDER = `
import os, sys, time
noise = os.urandom(9 << 20)
held = [bytearray(noise[i * 4099 % (8 << 20):][:1 << 20]) for i in range(int(sys.argv[1]))]
if os.fork():
    os._exit(0)
time.sleep(1e9)`

export function hold(sandbox: Sandbox, heldMiB: number): Promise<void> {
  return run(sandbox, ['python3', '-c', HOLDER, String(heldMiB)])
}

export function statusMiB(pid: number, ...fields: string[]): number {
  const status = fs.readFileSync(`/proc/${pid}/status`, 'utf8')
  return (
    fields.reduce((sum, field) => sum + Number(new RegExp(`^${field}:\\s*(\\d+)`, 'm').exec(status)?.[1]), 0) / 1024
  )
}

/** What a process shares with no other: its anonymous pages, and its page tables. */
export function privateMiB(pid: number): number {
  return statusMiB(pid, 'RssAnon', 'VmPTE')
}

export function vmmPidOf({ hostFolder }: Stage, { id }: Sandbox): number {
  return Number(fs.readFileSync(path.join(hostFolder, 'sandboxes', id, 'vmm.pid'), 'utf8'))
}

/** The lines of hostd's log with this message. */
export function logged({ home }: Stage, message: string): Record<string, unknown>[] {
  const lines = fs.readFileSync(path.join(home, 'logs', 'local-1.log'), 'utf8').split('\n')
  return lines.filter((line) => line.includes(`"msg":"${message}"`)).map((line) => JSON.parse(line))
}
