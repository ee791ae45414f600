// Flags that several commands share.
import { type Command, Option } from 'commander'
import { Catnap, type Sandbox, type SandboxInfo, type SandboxSettings } from '../../sdk/index.ts'
import { addEnvFile } from '../env-file.ts'
import { addLabel, addSecret, addVariable, parseBoolean, parseMiB, parseNumber } from '../values.ts'
import { policyOf, type PolicyOptions, withPolicyOptions } from './policy-options.ts'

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
}

export interface CreateOptions extends SettingOptions, PolicyOptions {
  cpus?: number
  memory?: number
  disk?: number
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
    .addOption(new Option('--on-host-loss <action>', 'when its host restarts under it').choices(['rollback', 'fail']))
    .addOption(new Option('--on-incompatible <action>', 'when its memory cannot be restored').choices(['fail', 'boot']))
}

export function adjustableOf(
  options: SettingOptions,
): Pick<SandboxSettings, Exclude<keyof SettingOptions, 'label' | 'secret' | 'envFile'> | 'labels' | 'secrets'> {
  const { name, label: labels, secret: secrets, idleSeconds, sudo, onHostLoss, onIncompatible } = options
  return { name, labels, secrets, idleSeconds, sudo, onHostLoss, onIncompatible, env: envOf(options) }
}

export function withCreateSettings(target: Command): Command {
  return withPolicyOptions(withSettings(target))
    .option('--cpus <n>', 'vCPUs, 1 to 64', parseNumber)
    .option('--memory <size>', 'memory, 256mb to 128g', parseMiB)
    .option('--disk <size>', 'disk, 1g to 128g', parseMiB)
    .option('--region <name>', 'the region of its host')
    .option('--ephemeral-fs', 'never upload its memory or disk from its host')
}

export function settingsOf(options: CreateOptions): SandboxSettings {
  const { cpus: vcpus, memory: memoryMiB, disk: diskMiB, region, ephemeralFs: ephemeral } = options
  return { ...adjustableOf(options), vcpus, memoryMiB, diskMiB, region, ephemeral, network: policyOf(options) }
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
