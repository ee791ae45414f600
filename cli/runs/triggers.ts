import type { Command } from 'commander'
import { CreateTrigger, PatchTrigger } from '../../protocol/triggers.ts'
import { Catnap } from '../../sdk/index.ts'
import { command, type JsonOption, print, printIfJson, printList } from '../output.ts'
import { readDocument } from './documents.ts'

export function addTriggerCommands(program: Command): void {
  const trigger = program.command('trigger').description('start runs from webhooks and on schedules')

  command(trigger, 'create <file>', 'create the trigger that a YAML or JSON file describes, and print its URL').action(
    async (file: string, options: JsonOption) => {
      const created = await new Catnap().triggers.create(readDocument(file, CreateTrigger))
      print(options, created, created.url ?? created.id)
    },
  )

  command(trigger, 'update <trigger> <file>', "lay a file's settings over a trigger's; null removes one").action(
    async (reference: string, file: string, options: JsonOption) =>
      printIfJson(options, await new Catnap().triggers.update(reference, readDocument(file, PatchTrigger))),
  )

  for (const [name, enabled] of [
    ['enable', true],
    ['disable', false],
  ] as const) {
    command(trigger, `${name} <trigger>`, enabled ? 'let it start runs again' : 'keep it from starting runs').action(
      async (reference: string, options: JsonOption) =>
        printIfJson(options, await new Catnap().triggers.update(reference, { enabled })),
    )
  }

  command(trigger, 'list', 'list triggers')
    .alias('ls')
    .action(async (options: JsonOption) =>
      printList(
        options,
        await Array.fromAsync(new Catnap().triggers.list()),
        ['ID', 'NAME', 'ENABLED', 'ON', 'NEXT'],
        (each) => [each.id, each.name, each.enabled, each.verify ?? each.schedule?.cron, each.nextRunAt],
      ),
    )

  command(trigger, 'get <trigger>', 'show a trigger').action(async (reference: string, options: JsonOption) =>
    print(options, await new Catnap().triggers.get(reference)),
  )

  command(
    trigger,
    'deliveries <trigger> [delivery]',
    "list a trigger's deliveries, or show one with its payload",
  ).action(async (reference: string, id: string | undefined, options: JsonOption) => {
    const { triggers } = new Catnap()
    if (id) return print(options, await triggers.delivery(reference, id))
    const headings = ['ID', 'RECEIVED', 'EVENT', 'ACTION', 'OUTCOME', 'RUN OR REASON']
    printList(options, await Array.fromAsync(triggers.deliveries(reference)), headings, (each) => [
      each.id,
      each.receivedAt,
      each.event,
      each.action,
      each.outcome,
      each.runId ?? each.reason,
    ])
  })

  command(trigger, 'redeliver <trigger> <delivery>', 'deliver a payload again').action(
    async (reference: string, id: string, options: JsonOption) =>
      print(options, await new Catnap().triggers.redeliver(reference, id)),
  )

  command(trigger, 'rm <trigger>', 'delete a trigger; its runs and sandboxes stay').action(
    async (reference: string, options: JsonOption) => {
      await new Catnap().triggers.delete(reference)
      printIfJson(options, { deleted: reference })
    },
  )
}
