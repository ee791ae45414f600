import { type Command, InvalidArgumentError, Option } from 'commander'
import { SandboxState } from '../../protocol/sandboxes.ts'
import { Catnap, type SandboxInfo, type Tier } from '../../sdk/index.ts'
import { command, type JsonOption, print, printList } from '../output.ts'
import { addLabel, addText } from '../values.ts'
import { connect } from './exec.ts'
import {
  adjustableOf,
  type CreateOptions,
  findSandbox,
  type SettingOptions,
  settingsOf,
  type Texts,
  withCreateSettings,
  withSettings,
} from './options.ts'

interface UpdateOptions extends SettingOptions, JsonOption {
  unsetEnv?: string[]
  unsetSecret?: string[]
  unsetLabel?: string[]
  unmount?: string[]
}

async function create(options: CreateOptions & JsonOption & { reuse?: boolean; connect?: boolean }): Promise<void> {
  const { name, reuse } = options
  if (reuse && name === undefined) throw new InvalidArgumentError('--reuse needs --name.')
  const { sandboxes } = new Catnap()
  const settings = settingsOf(options)
  const sandbox = await (reuse && name ? sandboxes.getOrCreate({ ...settings, name }) : sandboxes.create(settings))
  print(options, sandbox.info, sandbox.id)
  if (options.connect) await connect(sandbox)
}

async function update(reference: string, options: UpdateOptions): Promise<void> {
  const removing = (names: string[] = []): Record<string, null> => Object.fromEntries(names.map((name) => [name, null]))
  const { env, labels, secrets, mounts = [], ...rest } = adjustableOf(options)
  const { unmount = [] } = options
  const sandbox = await findSandbox(reference)
  const unknown = unmount.find((path) => !sandbox.info.mounts.some((mount) => mount.path === path))
  if (unknown !== undefined) throw new InvalidArgumentError(`The sandbox has nothing mounted at ${unknown}.`)
  const kept = sandbox.info.mounts.filter(({ path }) => !unmount.includes(path))
  const patch = {
    ...rest,
    mounts: mounts.length + unmount.length > 0 ? [...kept, ...mounts] : undefined,
    env: { ...removing(options.unsetEnv), ...env },
    secrets: { ...removing(options.unsetSecret), ...secrets },
    labels: { ...removing(options.unsetLabel), ...labels },
  }
  print(options, await sandbox.update(patch))
}

async function list({ state, label, ...options }: JsonOption & { state?: SandboxState; label?: Texts }): Promise<void> {
  const infos = await Array.fromAsync(new Catnap().sandboxes.list({ state, labels: label }), ({ info }) => info)
  printList(options, infos, ['ID', 'NAME', 'STATE', 'TIER', 'VCPUS', 'MEMORY', 'HOST', 'CREATED'], (info) => [
    info.id,
    info.name,
    info.state,
    info.tier,
    info.vcpus,
    `${info.memoryMiB} MiB`,
    info.host,
    info.createdAt,
  ])
}

async function remove(references: string[], { label, ...options }: JsonOption & { label?: Texts }): Promise<void> {
  if (references.length > 0 === Boolean(label))
    throw new InvalidArgumentError('Name the sandboxes to delete, or give --label, but not both.')
  const { sandboxes } = new Catnap()
  // All are looked up first, so that a mistyped name deletes nothing.
  const found = await Promise.all(references.map((reference) => sandboxes.get(reference)))
  const distinct = new Map(found.map((sandbox) => [sandbox.id, sandbox]))
  await Promise.all(distinct.values().map((sandbox) => sandbox.delete()))
  const deleted = label ? await sandboxes.deleteByLabels(label) : distinct.size
  print(options, { deleted }, `Deleted ${deleted} ${deleted === 1 ? 'sandbox' : 'sandboxes'}.`)
}

export function printState(options: JsonOption, info: SandboxInfo): void {
  print(options, info, info.tier ? `${info.state} (${info.tier})` : info.state)
}

export function addSandboxCommands(parent: Command): void {
  withCreateSettings(command(parent, 'create', 'create a sandbox and print its id'))
    .option('--connect', 'then open a shell in it')
    .option('--reuse', 'use the sandbox of that name if there is one')
    .action(create)

  command(parent, 'list', 'list sandboxes, newest first')
    .alias('ls')
    .addOption(new Option('--state <state>', 'only those in this state').choices(SandboxState.options))
    .option('-l, --label <key=value>', 'only those with this label; repeatable', addLabel)
    .action(list)

  command(parent, 'get <sandbox>', 'show a sandbox without waking it').action(
    async (reference: string, options: JsonOption) => print(options, (await findSandbox(reference)).info),
  )

  withSettings(
    command(parent, 'update <sandbox>', "change a sandbox's settings; its sizes and mounts only while it is stopped"),
  )
    .option('--unset-env <NAME>', 'remove a variable; repeatable', addText)
    .option('--unset-secret <NAME>', "remove a secret's variable; repeatable", addText)
    .option('--unset-label <key>', 'remove a label; repeatable', addText)
    .option('--unmount <path>', 'remove a volume or a drive; repeatable', addText)
    .action(update)

  command(parent, 'standby <sandbox>', 'put a sandbox in standby now')
    .addOption(new Option('--tier <tier>', 'where it waits').choices(['frozen', 'disk', 'archive']).default('frozen'))
    .action(async (reference: string, { tier, ...options }: JsonOption & { tier: Tier }) =>
      printState(options, await (await findSandbox(reference)).standby({ tier })),
    )

  command(parent, 'wake <sandbox>', 'wake a sandbox').action(async (reference: string, options: JsonOption) =>
    printState(options, await (await findSandbox(reference)).wake()),
  )

  command(parent, 'pause <sandbox>', 'pause a sandbox, durably, until it is resumed').action(
    async (reference: string, options: JsonOption) => printState(options, await (await findSandbox(reference)).pause()),
  )

  command(parent, 'stop <sandbox>', 'end its processes, and keep its disk').action(
    async (reference: string, options: JsonOption) => printState(options, await (await findSandbox(reference)).stop()),
  )

  command(parent, 'resume <sandbox>', 'continue a paused sandbox, or boot a stopped one')
    .option('--boot', 'drop its processes, and boot it from its disk')
    .action(async (reference: string, { boot, ...options }: JsonOption & { boot?: boolean }) =>
      printState(options, await (await findSandbox(reference)).resume({ boot })),
    )

  command(parent, 'usage <sandbox>', "show a sandbox's usage and cost").action(
    async (reference: string, options: JsonOption) => print(options, await (await findSandbox(reference)).usage()),
  )

  command(parent, 'rm [sandboxes...]', 'delete sandboxes')
    .option('-l, --label <key=value>', 'delete all that have this label; repeatable', addLabel)
    .action(remove)
}
