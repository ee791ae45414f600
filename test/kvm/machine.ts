// A machine on which KVM works: this one, or else an emulated one with AMD's virtualisation and cgroup v2.
import { execFile, execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import fs from 'node:fs'
import net from 'node:net'
import path from 'node:path'
import { text } from 'node:stream/consumers'
import { promisify } from 'node:util'
import { kernelCommandLine } from '../../hostd/vmm/qemu-arguments.ts'
import { findProgram, QEMU_PROGRAM } from '../../hostd/vmm/qemu-builds.ts'
import { packInitramfs, stageModules, stagePrograms } from '../../setup/initramfs.ts'
import { GUEST_FILES } from '../e2e/extra-host.ts'
import { CATNAP } from '../e2e/platform.ts'

const project = path.resolve(import.meta.dirname, '../..')
const HOSTD = path.join(project, 'hostd/main.ts')
const MODULES = ['virtio_mmio', 'virtio_blk', 'failover', 'net_failover', 'virtio_net', 'irqbypass', 'kvm', 'kvm-amd']
const PROGRAMS = [QEMU_PROGRAM, 'qemu-img', 'bwrap', 'setpriv', 'mkfs.ext4', 'mknod', 'bash']
const DATA = ['/usr/bin/ldd', '/usr/share/qemu', '/usr/share/seabios', '/etc/mke2fs.conf']
/** The tests have a network namespace to themselves, so any port is free. */
const PORTS = { hostd: 7100, shell: 7101 }
/** Where QEMU's own network puts the guest, and shows it the loopback of the machine around it. */
const ADDRESSES = { guest: '10.0.2.15', around: '10.0.2.2' }

const quoted = (word) => `'${word.replaceAll("'", `'\\''`)}'`

function script(file, lines) {
  fs.writeFileSync(file, ['#!/busybox sh', 'set -e', ...lines, ''].join('\n'), { mode: 0o755 })
}

function stageRoot(root, guest, command, joinToken) {
  stagePrograms([process.execPath, ...PROGRAMS.map(findProgram), '/bin/bash'], root)
  const guestFiles = [guest.kernel.path, guest.initramfs.path, guest.image.path, guest.tscProgram]
  const sources = ['hostd', 'protocol', 'node_modules', 'package.json'].map((name) => path.join(project, name))
  const files = [...DATA, ...guestFiles, ...Object.values(guest.native), GUEST_FILES, ...sources]
  execFileSync('cp', ['--recursive', '--parents', ...files, root])
  for (const folder of ['proc', 'sys', 'dev', 'tmp', 'tools'])
    fs.mkdirSync(path.join(root, folder), { recursive: true })
  fs.copyFileSync(findProgram('busybox'), path.join(root, 'busybox'))
  script(path.join(root, 'init'), [
    '/busybox --install -s /tools',
    `export PATH=${quoted(process.env.PATH)}:/tools CATNAP_JOIN_TOKEN=${joinToken}`,
    'mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev',
    'mount -t cgroup2 cgroup /sys/fs/cgroup',
    `ip link set lo up; ip link set eth0 up; ip address add ${ADDRESSES.guest}/24 dev eth0`,
    `nc -ll -p ${PORTS.shell} -e /busybox sh &`,
    command.map(quoted).join(' '),
  ])
}

function buildMachine(folder, command, joinToken) {
  const guest = JSON.parse(fs.readFileSync(GUEST_FILES, 'utf8'))
  const [early, root] = [path.join(folder, 'early'), path.join(folder, 'root')]
  stageModules(path.dirname(guest.kernel.path), MODULES, early)
  fs.copyFileSync(findProgram('busybox'), path.join(early, 'busybox'))
  // A jail cannot be made from within an initramfs.
  script(path.join(early, 'init'), [
    '/busybox mkdir -p /dev /disk; /busybox mount -t devtmpfs dev /dev',
    'for module in /modules/*; do /busybox insmod $module; done',
    '/busybox mount -t ext4 /dev/vda /disk; exec /busybox switch_root /disk /init',
  ])
  packInitramfs(early, path.join(folder, 'initramfs'))
  stageRoot(root, guest, command, joinToken)
  execFileSync('mkfs.ext4', ['-q', '-d', root, path.join(folder, 'disk'), '16G'])
  fs.rmSync(root, { recursive: true })

  const forwards = Object.values(PORTS).map((port) => `hostfwd=tcp:127.0.0.1:${port}-:${port}`)
  const commandLine = kernelCommandLine('tcg', 1, Number(execFileSync(guest.tscProgram)))
  return [
    ...'-nodefaults -display none -no-reboot -M microvm,acpi=on,rtc=on -serial stdio'.split(' '),
    ...'-accel tcg,tb-size=512 -cpu EPYC,+svm,+npt -m 4096 -initrd initramfs'.split(' '),
    ...'-drive id=disk,file=disk,format=raw,if=none,cache=unsafe -device virtio-blk-device,drive=disk'.split(' '),
    ...`-netdev user,id=net,${forwards.join()} -device virtio-net-device,netdev=net`.split(' '),
    '-kernel',
    guest.kernel.path,
    '-append',
    commandLine,
  ]
}

async function shellOverTcp(command) {
  const socket = net.connect(PORTS.shell, '127.0.0.1')
  socket.write(`exec 2>&1; ${command}; exit\n`)
  return (await text(socket)).trim()
}

async function shellHere(command) {
  return (await promisify(execFile)('sh', ['-c', command])).stdout.trim()
}

async function isKvmUsable() {
  const { stdout } = await promisify(execFile)(CATNAP, ['doctor', '--json'])
  return JSON.parse(stdout).checks.some(({ name, status }) => name === 'accelerator' && status === 'ok')
}

/** Starts a hostd with `-accel kvm`, as the only host of a region. `shell` runs a command on its machine. */
export async function startKvmHost(platform, region) {
  const isNested = !(await isKvmUsable())
  const scratch = fs.mkdtempSync(path.join(platform.scratch, 'kvm-'))
  const { joinToken } = await platform.catnap.hosts.add({ name: region, region })
  const folder = isNested ? '/state' : path.join(scratch, 'state')
  const options = { name: region, folder, workerUrl: platform.url, guestFiles: GUEST_FILES, accelerator: 'kvm' }
  const nested = {
    workerUrl: platform.url.replace('127.0.0.1', ADDRESSES.around),
    listen: ADDRESSES.guest,
    port: PORTS.hostd,
    url: `http://127.0.0.1:${PORTS.hostd}`,
  }
  const given = { ...options, uploadSeconds: null, ...(isNested && nested) }
  const hostd = [process.execPath, HOSTD, 'run', JSON.stringify(given)]
  const [program, ...args] = isNested ? [QEMU_PROGRAM, ...buildMachine(scratch, hostd, joinToken)] : hostd
  const env = { ...process.env, CATNAP_JOIN_TOKEN: joinToken }
  const child = spawn('setpriv', ['--pdeathsig', 'TERM', program, ...args], {
    cwd: scratch,
    env,
    stdio: ['ignore', 'pipe', 'pipe'],
  })
  let output = ''
  for (const stream of [child.stdout, child.stderr]) {
    stream.setEncoding('utf8').on('data', (more) => (output += more))
    stream.pipe(process.stderr)
  }
  const exited = once(child, 'exit')
  return {
    isNested,
    folder,
    output: () => output,
    shell: isNested ? shellOverTcp : shellHere,
    isAlive: () => child.exitCode === null && child.signalCode === null,
    stop: () => (child.kill('SIGTERM'), exited),
  }
}
