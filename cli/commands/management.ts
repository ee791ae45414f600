import { type Command, Option } from 'commander'
import { Role } from '../../protocol/accounts.ts'
import { Catnap } from '../../sdk/index.ts'
import { command, type JsonOption, print, printList } from '../output.ts'
import { type OrNever, orNever, orNull, parseDollars, parseNumber } from '../values.ts'

function addKeyCommands(key: Command): void {
  command(key, 'create', 'make a key; its value is shown this once')
    .option('--name <name>', 'what it is for')
    .addOption(new Option('--role <role>', 'what it may do').choices(Role.options).default('developer'))
    .option('--project <id>', 'as the operator, for this project')
    .action(async ({ json, project, ...request }: JsonOption & { name?: string; role: Role; project?: string }) => {
      const { keys, projects } = new Catnap()
      print({ json }, await (project ? projects.createKey(project, request) : keys.create(request)))
    })

  command(key, 'list', 'list keys')
    .alias('ls')
    .action(async (options: JsonOption) => {
      const keys = await Array.fromAsync(new Catnap().keys.list())
      const headings = ['ID', 'NAME', 'ROLE', 'KEY', 'CREATED', 'REVOKED']
      printList(options, keys, headings, ({ id, name, role, hint, createdAt, revokedAt }) => [
        id,
        name,
        role,
        hint,
        createdAt,
        revokedAt,
      ])
    })

  command(key, 'revoke <id>', 'revoke a key').action(async (id: string, options: JsonOption) => {
    await new Catnap().keys.revoke(id)
    print(options, { revoked: id }, 'Revoked.')
  })
}

interface LimitOptions extends JsonOption {
  maxSandboxes?: number
  requestsPerMinute?: number
  createsPerMinute?: number
  spendCap?: OrNever<number>
}

function withLimits(target: Command): Command {
  return target
    .option('--max-sandboxes <n>', 'its quota', parseNumber)
    .option('--requests-per-minute <n>', 'its rate of calls', parseNumber)
    .option('--creates-per-minute <n>', 'its rate of creates and forks', parseNumber)
    .option('--spend-cap <usd|never>', 'a monthly cap that its own keys cannot raise', orNever(parseDollars))
}

function addProjectCommands(project: Command): void {
  withLimits(command(project, 'create <name>', 'make a project and its first admin key')).action(
    async (name: string, { json, spendCap, ...limits }: LimitOptions) =>
      print({ json }, await new Catnap().projects.create({ name, ...limits, monthlySpendCapUsd: orNull(spendCap) })),
  )

  command(project, 'list', 'list projects')
    .alias('ls')
    .action(async (options: JsonOption) => {
      const projects = await Array.fromAsync(new Catnap().projects.list())
      printList(options, projects, ['ID', 'NAME', 'QUOTA', 'CREATED'], (each) => [
        each.id,
        each.name,
        each.maxSandboxes,
        each.createdAt,
      ])
    })

  command(project, 'get <id>', 'show a project').action(async (id: string, options: JsonOption) =>
    print(options, await new Catnap().projects.get(id)),
  )

  withLimits(command(project, 'update <id>', "change a project's name or limits"))
    .option('--name <name>', 'its name')
    .action(async (id: string, { json, spendCap, ...patch }: LimitOptions & { name?: string }) =>
      print({ json }, await new Catnap().projects.update(id, { ...patch, monthlySpendCapUsd: orNull(spendCap) })),
    )
}

export function addManagementCommands(program: Command): void {
  addKeyCommands(program.command('key').description("manage the project's API keys"))
  addProjectCommands(program.command('project').description('manage projects, as the operator'))
}
