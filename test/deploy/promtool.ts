import fs from 'node:fs'
import path from 'node:path'
import { progress, run, tryOutput } from '../../setup/shell.ts'

/** Returns the folder that has it. It is unpacked and not installed, since Debian 12's package would start a server. */
export function unpackPromtool(cache) {
  const folder = path.join(cache, 'promtool')
  if (fs.existsSync(folder)) return folder
  const name = tryOutput('apt-cache', ['show', 'promtool'])?.includes('Filename:') ? 'promtool' : 'prometheus'
  progress(`unpacking promtool from the package ${name}`)
  using scratch = fs.mkdtempDisposableSync(`${folder}.partial-`)
  run('apt-get', ['-qq', '-o', 'APT::Sandbox::User=root', 'download', name], { cwd: scratch.path })
  run('sh', ['-ec', 'dpkg-deb --fsys-tarfile ./*.deb | tar -xf - ./usr/bin/promtool'], { cwd: scratch.path })
  if (!fs.existsSync(folder)) fs.renameSync(path.join(scratch.path, 'usr/bin'), folder)
  return folder
}
