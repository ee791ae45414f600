// A workspace's source from flags.
import { type Command, InvalidArgumentError } from 'commander'
import { LIMITS } from '../../protocol/limits.ts'
import type { Source } from '../../sdk/index.ts'
import { wholeNumber } from '../values.ts'

export interface SourceOptions {
  git?: string
  tarball?: string
  ref?: string
  depth?: number
  stripComponents?: number
  sourceSecret?: string
  workspace?: string
  autoCommit?: boolean
  autoPush?: boolean
}

export function withFetchOptions(target: Command): Command {
  return target
    .option('--git <url>', 'clone this repository')
    .option('--ref <ref>', 'its branch, tag, ref or commit')
    .option('--depth <n>', 'only this many commits', wholeNumber(LIMITS.gitDepth.min, LIMITS.gitDepth.max))
    .option('--tarball <url>', 'unpack this archive')
    .option('--strip-components <n>', 'without this many of its leading folders', wholeNumber(0, 100))
    .option('--source-secret <secret>', 'the secret that has the token for either')
}

export function withSourceOptions(target: Command): Command {
  return withFetchOptions(target)
    .option('--workspace <folder>', 'where the source goes, and commands start (default: ~/workspace)')
    .option('--auto-commit', 'commit the workspace to a side ref before the sandbox sleeps')
    .option('--auto-push', 'commit so, and push that ref')
}

export function sourceOf(options: SourceOptions): Source | undefined {
  const {
    git,
    tarball,
    ref,
    depth,
    stripComponents,
    sourceSecret: secret,
    workspace: path,
    autoCommit,
    autoPush,
  } = options
  if (git && tarball) throw new InvalidArgumentError('Give --git or --tarball, not both.')
  if (!git && (ref ?? depth ?? autoCommit ?? autoPush))
    throw new InvalidArgumentError('--ref, --depth, --auto-commit and --auto-push need --git.')
  if (!tarball && stripComponents !== undefined) throw new InvalidArgumentError('--strip-components needs --tarball.')
  if (git) return { git: { url: git, ref, depth, secret, autoCommit: autoPush ? { push: true } : autoCommit }, path }
  if (tarball) return { tarball: { url: tarball, secret, stripComponents }, path }
  if (secret ?? path) throw new InvalidArgumentError('--source-secret and --workspace need --git or --tarball.')
  return undefined
}
