// Flags that several commands share.
import { type Command, Option } from 'commander'
import { Catnap, type Mount, type Sandbox, type SandboxInfo, type SandboxSettings } from '../../sdk/index.ts'
import { addEnvFile } from '../env-file.ts'
import {
  addLabel,
  addMount,
  addSecret,
  addVariable,
  type MountFlag,
  type OrNever,
  orNever,
  orNull,
  parseBoolean,
  parseDollars,
  parseMiB,
  parseNumber,
  parseTime,
} from '../values.ts'
import { policyOf, type PolicyOptions, withPolicyOptions } from './policy-options.ts'
import { sourceOf, type SourceOptions, withSourceOptions } from './source-options.ts'

export type Texts = Record<string, string>

export interface EnvOptions {
  env?: Texts
  envFile?: Texts
}

export interface SettingOptions extends EnvOptions {
  name?: string
  label?: Texts
  secret?: Texts
  idleSeconds?: number
  sudo?: boolean
  onHostLoss?: SandboxInfo['onHostLoss']
  onIncompatible?: SandboxInfo['onIncompatible']
  maxRunSeconds?: OrNever<number>
  deleteAt?: OrNever<string>
  deleteAfterIdleSeconds?: OrNever<number>
  ttlSeconds?: OrNever<number>
  onTimeout?: 'delete' | 'pause' | 'stop'
  autoResume?: boolean
  spendCap?: OrNever<number>
  cpus?: number
  memory?: number
  disk?: number
  volume?: MountFlag[]
  drive?: MountFlag[]
}

export interface CreateOptions extends SettingOptions, PolicyOptions, SourceOptions {
  template?: string
  snapshot?: string
  region?: string
  ephemeralFs?: boolean
}

export interface RunOptions {
  cwd?: string
  user?: string
  timeout?: number
}

export function findSandbox(reference: string): Promise<Sandbox> {
  return new Catnap().sandboxes.get(reference)
}

export function withEnv(target: Command): Command {
  return target
    .option('-e, --env <NAME=value>', 'a variable; repeatable', addVariable)
    .option('--env-file <file>', 'variables from a .env file, which --env overrides; repeatable', addEnvFile)
}

export function envOf({ env, envFile }: EnvOptions): Texts {
  return { ...envFile, ...env }
}

export function withSettings(target: Command): Command {
  return withEnv(target)
    .option('--name <name>', 'a name to use in place of the id')
    .option('-l, --label <key=value>', 'a label; repeatable', addLabel)
    .option('--secret <NAME=secret>', "a variable that holds a secret's placeholder; repeatable", addSecret)
    .option('--idle-seconds <n>', 'idle time before standby', parseNumber)
    .option('--sudo <true|false>', 'whether commands may use sudo', parseBoolean)
    .addOption(new Option('--on-host-loss <action>', 'when its host is lost under it').choices(['rollback', 'fail']))
    .addOption(new Option('--on-incompatible <action>', 'when its memory cannot be restored').choices(['fail', 'boot']))
    .option('--max-run-seconds <n|never>', 'pause it after this long awake without a break', orNever(parseNumber))
    .option('--delete-at <time|never>', 'delete it then; also a span, such as 12h or 7d', orNever(parseTime))
    .option(
      '--delete-after-idle-seconds <n|never>',
      'delete it once it has not run for this long',
      orNever(parseNumber),
    )
    .option('--ttl-seconds <n|never>', 'time it out after this long, awake or not', orNever(parseNumber))
    .addOption(new Option('--on-timeout <action>', 'by default delete').choices(['delete', 'pause', 'stop']))
    .option('--auto-resume <true|false>', 'whether a call resumes it when it is paused', parseBoolean)
    .option('--spend-cap <usd|never>', 'pause it at this much in a month', orNever(parseDollars))
    .option('--cpus <n>', 'vCPUs, 1 to 64', parseNumber)
    .option('--memory <size>', 'memory, 256mb to 128g', parseMiB)
    .option('--disk <size>', 'disk, 1g to 128g', parseMiB)
    .option('--volume <name:/path[:ro]>', 'mount a volume; repeatable', addMount)
    .option('--drive <name:/path[:ro]>', 'mount a drive; repeatable', addMount)
}

function timeoutOf({ ttlSeconds, onTimeout: action, autoResume }: SettingOptions): SandboxSettings['timeout'] {
  const seconds = orNull(ttlSeconds)
  if (typeof seconds === 'number') return { seconds, action, autoResume }
  if (action !== undefined || autoResume !== undefined)
    throw new Error('--on-timeout and --auto-resume need --ttl-seconds.')
  return seconds
}

export function adjustableOf(options: SettingOptions): Omit<
  SandboxSettings,
  'template' | 'source' | 'checkpoint' | 'region' | 'ephemeral' | 'network' | 'mounts'
> & {
  mounts?: Mount[]
} {
  const { name, label: labels, secret: secrets, idleSeconds, sudo, onHostLoss, onIncompatible } = options
  const { cpus: vcpus, memory: memoryMiB, disk: diskMiB, volume = [], drive = [] } = options
  const mounts = [
    ...volume.map(({ source, ...mount }) => ({ volume: source, ...mount })),
    ...drive.map(({ source, ...mount }) => ({ drive: source, ...mount })),
  ]
  return {
    name,
    labels,
    secrets,
    idleSeconds,
    sudo,
    onHostLoss,
    onIncompatible,
    vcpus,
    memoryMiB,
    diskMiB,
    env: envOf(options),
    maxRunSeconds: orNull(options.maxRunSeconds),
    deleteAt: orNull(options.deleteAt),
    deleteAfterIdleSeconds: orNull(options.deleteAfterIdleSeconds),
    timeout: timeoutOf(options),
    monthlySpendCapUsd: orNull(options.spendCap),
    mounts: mounts.length > 0 ? mounts : undefined,
  }
}

export function withCreateSettings(target: Command): Command {
  return withSourceOptions(withPolicyOptions(withSettings(target)))
    .option('--template <name[:tag]>', 'what it starts from (default: base)')
    .option('--snapshot <checkpoint>', 'start from a checkpoint, by its name or id')
    .option('--region <name>', 'the region of its host')
    .option('--ephemeral-fs', 'never upload its memory or disk from its host')
}

export function settingsOf(options: CreateOptions): SandboxSettings {
  const { template, snapshot: checkpoint, region, ephemeralFs: ephemeral } = options
  return {
    ...adjustableOf(options),
    template,
    source: sourceOf(options),
    checkpoint,
    region,
    ephemeral,
    network: policyOf(options),
  }
}

export function withRunOptions(target: Command): Command {
  return target
    .option('--cwd <folder>', 'where it runs')
    .option('--user <name>', 'who runs it')
    .option('--timeout <seconds>', 'kill it and its children after this long awake', parseNumber)
}

export function runOptionsOf({ cwd, user, timeout }: RunOptions): {
  cwd?: string
  user?: string
  timeoutSeconds?: number
} {
  return { cwd, user, timeoutSeconds: timeout }
}
