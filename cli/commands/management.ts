import { type Command, Option } from 'commander'
import { Role } from '../../protocol/accounts.ts'
import { Catnap } from '../../sdk/index.ts'
import { command, type JsonOption, print, printList, table } from '../output.ts'
import { parseNumber } from '../values.ts'

function addKeyCommands(key: Command): void {
  command(key, 'create', 'make a key; its value is shown this once')
    .option('--name <name>', 'what it is for')
    .addOption(new Option('--role <role>', 'what it may do').choices(Role.options).default('developer'))
    .option('--project <id>', 'as the operator, for this project')
    .action(async ({ json, project, ...request }: JsonOption & { name?: string; role: Role; project?: string }) => {
      const { keys, projects } = new Catnap()
      print({ json }, await (project ? projects.createKey(project, request) : keys.create(request)))
    })

  command(key, 'list', 'list keys').action(async (options: JsonOption) => {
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

function addProjectCommands(project: Command): void {
  command(project, 'create <name>', 'make a project and its first admin key')
    .option('--max-sandboxes <n>', 'its quota', parseNumber)
    .action(async (name: string, { json, maxSandboxes }: JsonOption & { maxSandboxes?: number }) =>
      print({ json }, await new Catnap().projects.create({ name, maxSandboxes })),
    )

  command(project, 'list', 'list projects').action(async (options: JsonOption) => {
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

  command(project, 'update <id>', "change a project's name or quota")
    .option('--name <name>', 'its name')
    .option('--max-sandboxes <n>', 'its quota', parseNumber)
    .action(async (id: string, { json, ...patch }: JsonOption & { name?: string; maxSandboxes?: number }) =>
      print({ json }, await new Catnap().projects.update(id, patch)),
    )
}

async function showUsage(options: JsonOption): Promise<void> {
  const catnap = new Catnap()
  let page = await catnap.usage({ limit: 1000 })
  const { total, items } = page
  while (page.nextCursor) items.push(...(page = await catnap.usage({ limit: 1000, cursor: page.nextCursor })).items)
  const rows = [...items, { ...total, sandboxId: 'total', deletedAt: null }].map((row) => [
    row.sandboxId,
    row.runningMs,
    row.standbyMs,
    row.activeCpuMs,
    row.memoryMiBMs,
    row.storedBytes,
    row.deletedAt,
  ])
  print(
    options,
    { total, items },
    table([['SANDBOX', 'RUNNING MS', 'STANDBY MS', 'CPU MS', 'MEMORY MIB MS', 'STORED BYTES', 'DELETED'], ...rows]),
  )
}

export function addManagementCommands(program: Command): void {
  command(program, 'usage', "show the project's usage, deleted sandboxes included").action(showUsage)
  addKeyCommands(program.command('key').description("manage the project's API keys"))
  addProjectCommands(program.command('project').description('manage projects, as the operator'))
}
