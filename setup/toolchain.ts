import fs from 'node:fs'
import path from 'node:path'
import { progress, run, tryOutput } from './shell.ts'

const isRoot = process.getuid?.() === 0

const SYSTEM_PACKAGES = [
  'qemu-system-x86',
  'qemu-utils',
  'bubblewrap',
  'util-linux',
  'e2fsprogs',
  'mmdebstrap',
  'debian-archive-keyring',
  'erofs-utils',
  'cpio',
  'xz-utils',
  'zstd',
  'gcc',
  'libc6-dev',
  ...(isRoot ? [] : ['fakeroot', 'uidmap']),
]

export function installSystemPackages(wanted = SYSTEM_PACKAGES): void {
  if (process.platform !== 'linux' || process.arch !== 'x64' || tryOutput('apt-get', ['--version']) === null) {
    throw new Error('hosting sandboxes needs Debian or Ubuntu on x86-64')
  }
  const missing = wanted.filter(
    (name) => tryOutput('dpkg-query', ['--show', '--showformat=${db:Status-Status}', name]) !== 'installed',
  )
  if (missing.length === 0) return
  progress(`installing with apt${isRoot ? '' : ', through sudo'}: ${missing.join(' ')}`)
  const apt = (...args: string[]): void =>
    run(isRoot ? 'env' : 'sudo', ['DEBIAN_FRONTEND=noninteractive', 'apt-get', '-qq', '-o', 'Dpkg::Use-Pty=0', ...args])
  try {
    apt('update')
  } catch (error) {
    // One unreachable third-party source fails the update, though the lists that matter did arrive.
    progress(`${String(error)}; trying the install anyway`)
  }
  apt('install', '--yes', '--no-install-recommends', '-o', 'DPkg::Lock::Timeout=300', ...missing)
}

const MINIMUM_GO_MINOR = 24

function isRecentGo(program: string): boolean {
  return Number(/go1\.(\d+)/.exec(tryOutput(program, ['version']) ?? '')?.[1]) >= MINIMUM_GO_MINOR
}

/** Returns the folder that holds `go` and `gofmt`. */
export function findOrInstallGo(cache: string): string {
  const prefix = path.join(cache, 'go')
  const candidates = [...(process.env.PATH ?? '').split(':'), path.join(prefix, 'bin')]
  const found = candidates.find((folder) => fs.existsSync(`${folder}/gofmt`) && isRecentGo(`${folder}/go`))
  if (found) return found
  if (tryOutput('micromamba', ['--version']) === null) {
    throw new Error(
      `the guest agent needs Go 1.${MINIMUM_GO_MINOR} or later. Install it (https://go.dev/dl), or install micromamba ` +
        '(https://mamba.readthedocs.io) and catnap will fetch its own copy from conda-forge',
    )
  }
  progress(`installing Go from conda-forge into ${prefix}`)
  fs.rmSync(prefix, { recursive: true, force: true })
  const channel = ['--override-channels', '--channel', 'conda-forge']
  run('micromamba', ['create', '--quiet', '--yes', '--prefix', prefix, ...channel, `go-nocgo>=1.${MINIMUM_GO_MINOR}`])
  return path.join(prefix, 'bin')
}

export function goEnvironment(cache: string): Record<string, string> {
  return { CGO_ENABLED: '0', GOTOOLCHAIN: 'local', GOFLAGS: '-buildvcs=false', GOCACHE: path.join(cache, 'go-build') }
}
