// What a sandbox gives out for a time: leases and tokens.
import type { Command } from 'commander'
import { command, type JsonOption, print, printIfJson, printList } from '../output.ts'
import { parseNumber } from '../values.ts'
import { findSandbox } from './options.ts'

export function addGrantCommands(parent: Command): void {
  const lease = parent.command('lease').description('keep a sandbox awake for a time')

  command(lease, 'take <sandbox>', 'take a lease and print its id')
    .requiredOption('--seconds <n>', 'for how long', parseNumber)
    .option('--reason <text>', 'a note for others')
    .action(async (reference: string, { json, ...wanted }: JsonOption & { seconds: number; reason?: string }) => {
      const taken = await (await findSandbox(reference)).leases.take(wanted)
      print({ json }, taken, taken.id)
    })

  command(lease, 'list <sandbox>', 'list the leases in force')
    .alias('ls')
    .action(async (reference: string, options: JsonOption) =>
      printList(
        options,
        await (await findSandbox(reference)).leases.list(),
        ['ID', 'EXPIRES', 'REASON'],
        ({ id, expiresAt, reason }) => [id, expiresAt, reason],
      ),
    )

  command(lease, 'release <sandbox> <lease>', 'end a lease now').action(
    async (reference: string, id: string, options: JsonOption) => {
      await (await findSandbox(reference)).leases.release(id)
      printIfJson(options, { released: id })
    },
  )

  command(parent, 'token <sandbox>', "print a short-lived token for a sandbox's WebSocket sessions")
    .option('--write', 'let it type and start processes; by default it can only watch')
    .option('--name <name>', 'the name that other clients see')
    .option('--ttl-seconds <n>', 'by default 3600', parseNumber)
    .action(
      async (
        reference: string,
        { json, write, ...rest }: JsonOption & { write?: boolean; name?: string; ttlSeconds?: number },
      ) => {
        const ticket = await (await findSandbox(reference)).createToken({ ...rest, access: write ? 'write' : 'read' })
        print({ json }, ticket, ticket.token)
      },
    )
}
