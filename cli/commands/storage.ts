// Volumes and drives.
import { pipeline } from 'node:stream/promises'
import type { Command } from 'commander'
import { Catnap, type DriveFiles } from '../../sdk/index.ts'
import { command, type JsonOption, print, printIfJson, printList } from '../output.ts'
import { parseMiB } from '../values.ts'
import { contentOf, printEntries } from './files.ts'

function addVolumeCommands(volume: Command): void {
  command(volume, 'create <name>', 'create a volume and print its id')
    .option('--size <size>', '128mb to 128g (default: 10g)', parseMiB)
    .action(async (name: string, { size: sizeMiB, ...options }: JsonOption & { size?: number }) => {
      const created = await new Catnap().volumes.create({ name, sizeMiB })
      print(options, created, created.id)
    })

  command(volume, 'list', 'list volumes, newest first')
    .alias('ls')
    .action(async (options: JsonOption) => {
      const all = await Array.fromAsync(new Catnap().volumes.list())
      printList(options, all, ['ID', 'NAME', 'SIZE', 'SANDBOX', 'CREATED'], (each) => [
        each.id,
        each.name,
        `${each.sizeMiB} MiB`,
        each.attachedTo,
        each.createdAt,
      ])
    })

  command(volume, 'get <volume>', 'show a volume').action(async (reference: string, options: JsonOption) =>
    print(options, await new Catnap().volumes.get(reference)),
  )

  command(volume, 'rm <volume>', 'delete a volume').action(async (reference: string, options: JsonOption) => {
    await new Catnap().volumes.delete(reference)
    printIfJson(options, { deleted: reference })
  })
}

function filesOf(drive: string): DriveFiles {
  return new Catnap().drives.files(drive)
}

function addDriveFileCommands(file: Command): void {
  command(file, 'list <drive> [folder]', 'list a folder')
    .alias('ls')
    .action(async (drive: string, folder: string | undefined, options: JsonOption) =>
      printEntries(options, await filesOf(drive).list(folder)),
    )

  command(file, 'read <drive> <path>', 'print a file').action(
    async (drive: string, path: string, options: JsonOption) => {
      if (options.json)
        print(options, { path, base64: Buffer.from(await filesOf(drive).read(path)).toString('base64') }, '')
      else await pipeline(await filesOf(drive).readStream(path), process.stdout, { end: false })
    },
  )

  command(file, 'write <drive> <path> [source]', 'write a file from a local one, or from the input')
    .option('--mode <octal>', 'its permissions, such as 755')
    .action(
      async (
        drive: string,
        path: string,
        source: string | undefined,
        { mode, ...options }: JsonOption & { mode?: string },
      ) => {
        await filesOf(drive).write(path, contentOf(source), { mode })
        printIfJson(options, { written: path })
      },
    )

  command(file, 'rm <drive> <path>', 'remove a file or a folder')
    .option('-r, --recursive', 'with all that is in it')
    .action(async (drive: string, path: string, { recursive, ...options }: JsonOption & { recursive?: boolean }) => {
      await filesOf(drive).remove(path, { recursive })
      printIfJson(options, { removed: path })
    })
}

function addDriveCommands(drive: Command): void {
  command(drive, 'create <name>', 'create a drive and print its id').action(
    async (name: string, options: JsonOption) => {
      const created = await new Catnap().drives.create({ name })
      print(options, created, created.id)
    },
  )

  command(drive, 'list', 'list drives, newest first')
    .alias('ls')
    .action(async (options: JsonOption) => {
      const all = await Array.fromAsync(new Catnap().drives.list())
      printList(options, all, ['ID', 'NAME', 'CREATED'], ({ id, name, createdAt }) => [id, name, createdAt])
    })

  command(drive, 'get <drive>', 'show a drive, with its size').action(async (reference: string, options: JsonOption) =>
    print(options, await new Catnap().drives.get(reference)),
  )

  command(drive, 'rm <drive>', 'delete a drive with all its files').action(
    async (reference: string, options: JsonOption) => {
      await new Catnap().drives.delete(reference)
      printIfJson(options, { deleted: reference })
    },
  )

  addDriveFileCommands(drive.command('file').description("read and write a drive's files without a sandbox"))
}

export function addStorageCommands(program: Command): void {
  addVolumeCommands(program.command('volume').description('manage disks that outlive sandboxes'))
  addDriveCommands(program.command('drive').description('manage folders that sandboxes share'))
}
