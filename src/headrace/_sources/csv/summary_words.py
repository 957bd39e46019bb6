"""What spreadsheets and their users call a row that sums up other rows, in lower case."""

OF_TABLES = (
    *("subtotal", "subtotals", "sub-total", "sub total", "grand total", "total result", "subtotale", "subtotaal"),
    *("zwischensumme", "teilergebnis", "gesamtergebnis", "sous-total", "total général", "delsumma"),
    *("小计", "小計", "소계"),
)
"""Words for sums that only tables use."""

OF_PLAIN_SUMS = (
    *("total", "totals", "totale", "totaal", "totalt", "sum", "summe", "suma", "somme", "gesamt", "gesamtsumme"),
    *("insgesamt", "итого", "всего", "合计", "总计", "合計", "総計", "합계", "총계"),
)
OF_DOUBTFUL_SUMS = (
    *("summa", "somma", "soma", "result", "ergebnis", "résultat", "resultado", "risultato", "resultaat", "итог"),
    *("汇总", "集計", "요약"),
)
"""A record may well have one of these for its name."""
OF_SUMS = (*OF_TABLES, *OF_PLAIN_SUMS, *OF_DOUBTFUL_SUMS)

OF_MEANS = (
    *("average", "averages", "avg", "mean", "mittelwert", "durchschnitt", "moyenne", "promedio", "média"),
    *("gemiddelde", "среднее", "平均", "平均值", "평균"),
)
OF_COUNTS = ("count", "anzahl")
OF_MAXIMA = ("max", "maximum", "máximo", "massimo", "максимум", "最大值", "最大値", "최대값")
OF_MINIMA = ("min", "minimum", "mínimo", "minimo", "минимум", "最小值", "最小値", "최소값")

OF_MEDIANS = ("median", "médiane", "mediana", "50%", "медиана", "中位数", "中央値")
OF_DEVIATIONS = (
    *("std", "stdev", "stddev", "stddevp", "std dev", "std. dev", "st. dev", "std deviation", "standard deviation"),
    *("standardabweichung", "écart-type", "écart type", "desviación estándar", "标准差", "標準偏差"),
)
OF_VARIANCES = ("var", "varp", "variance", "varianz", "varianza")
