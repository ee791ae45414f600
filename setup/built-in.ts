// The images of the built-in templates other than `base`. As a program, it builds the one that is named, and describes it.
import fs from 'node:fs'
import path from 'node:path'
import type { GuestFile } from '../protocol/guest-files.ts'
import { buildOnce, describeFile, hashSources, recordHash } from './artifacts.ts'
import { progress, projectRoot, run, tryOutput } from './shell.ts'

async function buildTemplateImage(baseFolder: string, name: string): Promise<GuestFile> {
  const sources = [`guest/image/templates/${name}/{**,files/.catnap}/*`, 'guest/image/{build-template,install}']
  const { sha256 } = describeFile(path.join(baseFolder, 'image.erofs'))
  const key = `${name}-${sha256.slice(0, 12)}-${hashSources(sources)}`
  const folder = await buildOnce(path.join(path.dirname(baseFolder), key), async (scratch) => {
    progress(`building the image of the template ${name}`)
    const [script, image] = [path.join(projectRoot, 'guest/image/build-template'), path.join(scratch, 'image.erofs')]
    run('sh', ['-c', '"$0" "$1" "$2" >"$3"', script, baseFolder, name, image])
    await recordHash(image)
  })
  return describeFile(path.join(folder, 'image.erofs'))
}

/** Returns the program that hostd runs at a template's first use. It cannot ask for sudo, so what needs that is built now. */
export async function prepareBuiltIns(baseFolder: string): Promise<string[]> {
  const needsSudo = process.getuid?.() !== 0 && tryOutput('mmdebstrap', ['--unshare-helper', 'true']) === null
  for (const name of needsSudo ? fs.readdirSync(path.join(projectRoot, 'guest/image/templates')) : [])
    await buildTemplateImage(baseFolder, name)
  return [process.execPath, import.meta.filename, baseFolder]
}

if (import.meta.main) {
  // The script that this waits for ends by the same signal, and then the unfinished folder is removed.
  process.on('SIGTERM', () => {})
  const [baseFolder = '', name = ''] = process.argv.slice(2)
  console.log(JSON.stringify(await buildTemplateImage(baseFolder, name)))
}
