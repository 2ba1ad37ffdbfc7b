"""Operations over the rows of all workers, with results that do not depend on how the rows are divided."""
