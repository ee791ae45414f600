import type { Command } from 'commander'
import { Catnap } from '../../sdk/index.ts'
import { command, type JsonOption, print, table } from '../output.ts'

export function addHealthCommands(program: Command): void {
  command(program, 'health', "check the Worker's database, storage, objects and keys, as the operator").action(
    async (options: JsonOption) => {
      const health = await new Catnap({ maxRetries: 0 }).platform.health()
      print(options, health, table(health.components.map(({ name, durationMs }) => ['ok', name, `${durationMs} ms`])))
    },
  )

  command(program, 'metrics', "print the fleet's Prometheus metrics, as the operator").action(
    async (options: JsonOption) => {
      const text = await new Catnap().platform.metrics()
      print(options, { text }, text.trimEnd())
    },
  )
}
