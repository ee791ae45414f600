import { type Command, InvalidArgumentError, Option } from 'commander'
import { AuditAction, EventType } from '../../protocol/events.ts'
import { Catnap } from '../../sdk/index.ts'
import { command, describeEvent, type JsonOption, print, printable, printIfJson, printList, write } from '../output.ts'
import { wholeNumber } from '../values.ts'

interface FeedOptions<Type> extends JsonOption {
  after?: number
  type?: Type
}

function withFeedOptions(target: Command, types: string[]): Command {
  return target
    .option('--after <seq>', 'only those with a higher number', wholeNumber(0, Number.MAX_SAFE_INTEGER))
    .addOption(new Option('--type <type>', 'only those of this type').choices(types))
}

function addType(text: string, earlier: EventType[] = []): EventType[] {
  const { data } = EventType.safeParse(text)
  if (!data) throw new InvalidArgumentError(`Give one of ${EventType.options.join(', ')}.`)
  return [...earlier, data]
}

function addWebhookCommands(webhook: Command): void {
  command(webhook, 'create <url>', 'send events to a URL; its secret is shown this once')
    .option('--type <type>', 'only events of this type; repeatable', addType)
    .action(async (url: string, { json, type: types }: JsonOption & { type?: EventType[] }) =>
      print({ json }, await new Catnap().webhooks.create({ url, types })),
    )

  command(webhook, 'list', 'list webhooks')
    .alias('ls')
    .action(async (options: JsonOption) =>
      printList(
        options,
        await Array.fromAsync(new Catnap().webhooks.list()),
        ['ID', 'URL', 'TYPES', 'STATE', 'DELIVERED', 'PROBLEM'],
        (each) => [each.id, each.url, each.types?.join() ?? 'all', each.state, each.deliveredAt, each.problem],
      ),
    )

  command(webhook, 'rm <id>', 'delete a webhook').action(async (id: string, options: JsonOption) => {
    await new Catnap().webhooks.delete(id)
    printIfJson(options, { deleted: id })
  })
}

export function addEventCommands(program: Command): void {
  withFeedOptions(command(program, 'events', "print the project's events, a line each"), EventType.options)
    .option('-f, --follow', 'go on with each new one')
    .action(async ({ json, follow, ...query }: FeedOptions<EventType> & { follow?: boolean }) => {
      for await (const event of new Catnap().events[follow ? 'follow' : 'list'](query)) {
        const { seq, at, type, sandboxId, message } = event
        await write(
          process.stdout,
          `${json ? JSON.stringify(event) : printable([seq, at, type, sandboxId ?? '-', message].join(' '))}\n`,
        )
      }
    })

  withFeedOptions(
    command(program, 'audit', 'print who changed keys, secrets and policies, a line each'),
    AuditAction.options,
  )
    .option('--operator', "the operator's own log, of prices and projects")
    .action(async ({ json, ...query }: FeedOptions<AuditAction> & { operator?: boolean }) => {
      for await (const entry of new Catnap().audit.list(query)) {
        const { seq, at, type, actor, target, details } = entry
        await write(
          process.stdout,
          `${json ? JSON.stringify(entry) : describeEvent({ actor, target, ...details, seq, at, type })}\n`,
        )
      }
    })

  addWebhookCommands(program.command('webhook').description("send the project's events to your servers"))
}
