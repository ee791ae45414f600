/** The places where a fault test can stop a process. Each is passed after the step that it names. */
export const FAULT_POINTS = {
  host: [
    'create.cloned',
    'save.pages',
    'save.cut',
    'save.sealed',
    'save.published',
    'upload.granted',
    'upload.chunk',
    'upload.committed',
    'fetch.chunk',
    'arrive.fetched',
    'arrive.recorded',
    'restore.pages',
    'leave.frozen',
    'leave.uploaded',
    'delete.recorded',
  ],
  worker: [
    'create.reserved',
    'create.placed',
    'create.started',
    'commit.pinned',
    'move.left',
    'move.detached',
    'move.placed',
    'fork.created',
    'delete.begun',
    'delete.removed',
    'delete.released',
    'sweep.marked',
  ],
} as const

export type FaultPoint<Side extends keyof typeof FAULT_POINTS> = (typeof FAULT_POINTS)[Side][number]

/** Without a URL, as in all real use, this does nothing. */
export async function reportPoint(url: string | undefined, side: string, point: string): Promise<void> {
  if (!url) return
  // A test that has stopped listening has no fault left to cause.
  await fetch(`${url}/${side}/${point}`, { method: 'POST' }).catch(() => {})
}
