// The pieces of an initramfs, for the agent's and for those of the benchmark and the KVM test.
import fs from 'node:fs'
import path from 'node:path'
import { outputBytes, projectRoot, run } from './shell.ts'
import { findOrInstallGo, goEnvironment } from './toolchain.ts'

/** `source` is a package of guest/. */
export function compileGo(cache: string, source: string, output: string): void {
  run(path.join(findOrInstallGo(cache), 'go'), ['build', '-trimpath', '-ldflags=-s -w', '-o', output, `./${source}`], {
    cwd: path.join(projectRoot, 'guest'),
    env: goEnvironment(cache),
  })
}

/** Unpacks modules into `root/modules`, under names that sort in this order. One that the kernel has built in is skipped. */
export function stageModules(imageFolder: string, names: string[], root: string): void {
  fs.mkdirSync(path.join(root, 'modules'), { recursive: true })
  for (const [position, name] of names.entries()) {
    const [packed] = fs.globSync(`kernel/**/${name}.ko.xz`, { cwd: imageFolder })
    if (!packed) continue
    const target = path.join(root, 'modules', `${String(position).padStart(2, '0')}-${name}.ko`)
    fs.writeFileSync(target, outputBytes('xz', ['-dc', path.join(imageFolder, packed)]))
  }
}

/** Copies programs of this machine, and the libraries that they load, to the same paths below `root`. */
export function stagePrograms(programs: string[], root: string): void {
  const libraries = String(outputBytes('ldd', programs)).match(/\/\S+(?= \(0x)/g) ?? []
  for (const file of new Set([...programs, ...libraries])) {
    fs.mkdirSync(path.dirname(path.join(root, file)), { recursive: true })
    fs.copyFileSync(file, path.join(root, file))
  }
}

export function packInitramfs(root: string, output: string): void {
  const input = fs.globSync('**', { cwd: root }).toSorted().join('\n')
  const args = ['--create', '--format=newc', '--owner=0:0', '--quiet']
  fs.writeFileSync(output, outputBytes('cpio', args, { cwd: root, input }))
}
