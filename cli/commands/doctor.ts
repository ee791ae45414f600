import type { Command } from 'commander'
import { messageOf } from '../../protocol/errors.ts'
import type { HostOptionsInput } from '../../protocol/host-options.ts'
import type { Check } from '../../protocol/hosts.ts'
import { Catnap } from '../../sdk/index.ts'
import { checkHosting } from '../hosting-check.ts'
import { command, type JsonOption, print, table } from '../output.ts'
import { acceleratorOption } from './up.ts'

async function checkApi(): Promise<Check> {
  try {
    const catnap = new Catnap({ maxRetries: 0 })
    await catnap.usage({ limit: 1, signal: AbortSignal.timeout(10_000) })
    return { name: 'api', status: 'ok', detail: `${catnap.url} accepts the key` }
  } catch (error) {
    return { name: 'api', status: 'warning', detail: messageOf(error) }
  }
}

export function addDoctorCommand(program: Command): void {
  command(program, 'doctor', 'check that this machine can host sandboxes and reach the API')
    .addOption(acceleratorOption())
    .action(async (options: JsonOption & Pick<HostOptionsInput, 'accelerator'>) => {
      const node: Check = { name: 'node', status: 'ok', detail: process.version }
      const checks = [node, ...(await checkHosting({ accelerator: options.accelerator })), await checkApi()]
      const ok = checks.every(({ status }) => status !== 'failed')
      print(options, { ok, checks }, table(checks.map(({ name, status, detail }) => [status, name, detail])))
      process.exitCode = ok ? 0 : 1
    })
}
