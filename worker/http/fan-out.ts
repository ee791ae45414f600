/** A Worker may have six connections waiting at once. */
const AT_ONCE = 6

export async function fanOut<Item>(items: Iterable<Item>, work: (item: Item) => Promise<unknown>): Promise<void> {
  const waiting = [...items].values()
  const workInTurn = async (): Promise<void> => {
    for (const item of waiting) await work(item)
  }
  await Promise.all(Array.from({ length: AT_ONCE }, workInTurn))
}
