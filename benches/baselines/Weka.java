import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Random;
import java.util.stream.Stream;
import weka.classifiers.Classifier;
import weka.classifiers.bayes.NaiveBayes;
import weka.classifiers.trees.J48;
import weka.core.Attribute;
import weka.core.FastVector;
import weka.core.Instance;
import weka.core.Instances;

/** Trains Weka on one file and scores another: costing|tree|naive_bayes TRAIN TEST SEED */
class Main {
    static final int ROUNDS = 200;

    public static void main(String[] arguments) throws Exception {
        long started = System.nanoTime();
        List<String[]> trainRows = readCsv(arguments[1]);
        List<String[]> testRows = readCsv(arguments[2]);
        Instances schema = buildSchema(trainRows, testRows);
        Instances trainSet = toInstances(schema, trainRows);
        Instances testSet = toInstances(schema, testRows);
        double[] scores = arguments[0].equals("costing")
            ? scoreWithCosting(trainSet, readStakes(trainRows), testSet, new Random(Long.parseLong(arguments[3])))
            : scoreWithSingleModel(arguments[0], trainSet, testSet);
        StringBuilder output = new StringBuilder("id,prediction,score\n");
        for (int row = 0; row < scores.length; row++) {
            output.append(testRows.get(row + 1)[0]).append(',').append(scores[row] > 0.5);
            output.append(',').append(scores[row]).append('\n');
        }
        System.out.print(output);
        System.err.println("seconds: " + (System.nanoTime() - started) / 1e9);
    }

    static double[] scoreWithSingleModel(String kind, Instances trainSet, Instances testSet) throws Exception {
        NaiveBayes bayes = new NaiveBayes();
        bayes.setUseSupervisedDiscretization(true);
        Classifier model = kind.equals("tree") ? new J48() : bayes;
        model.buildClassifier(trainSet);
        int positiveClass = trainSet.classAttribute().indexOfValue("true");
        double[] scores = new double[testSet.numInstances()];
        for (int row = 0; row < scores.length; row++) {
            scores[row] = model.distributionForInstance(testSet.instance(row))[positiveClass];
        }
        return scores;
    }

    /** Each round samples each row with probability stake / maxStake. */
    static double[] scoreWithCosting(Instances trainSet, double[] stakes, Instances testSet, Random random)
            throws Exception {
        double maxStake = java.util.Arrays.stream(stakes).max().orElse(0);
        int positiveClass = trainSet.classAttribute().indexOfValue("true");
        int[] votes = new int[testSet.numInstances()];
        for (int round = 0; round < ROUNDS; round++) {
            Instances sample = new Instances(trainSet, 0);
            for (int row = 0; row < stakes.length; row++) {
                if (random.nextDouble() * maxStake < stakes[row]) sample.add(trainSet.instance(row));
            }
            J48 tree = new J48();
            tree.buildClassifier(sample);
            for (int row = 0; row < votes.length; row++) {
                if (tree.classifyInstance(testSet.instance(row)) == positiveClass) votes[row]++;
            }
        }
        return java.util.Arrays.stream(votes).mapToDouble(count -> count / (double) ROUNDS).toArray();
    }

    /** Includes the header. The files have no quoting, so Weka's slower CSV loader is not needed. */
    static List<String[]> readCsv(String file) throws Exception {
        return Files.readAllLines(Path.of(file)).stream().map(line -> line.split(",", -1)).toList();
    }

    static Stream<String> getNonEmptyCells(List<String[]> rows, int column) {
        return rows.stream().skip(1).map(row -> row[column]).filter(cell -> !cell.isEmpty());
    }

    static double[] readStakes(List<String[]> rows) {
        int column = List.of(rows.get(0)).indexOf("stake");
        return getNonEmptyCells(rows, column).mapToDouble(Double::parseDouble).toArray();
    }

    /** Uses the columns after `id`, through `label`. A column is nominal if its first value is not numeric. */
    static Instances buildSchema(List<String[]> trainRows, List<String[]> testRows) {
        String[] names = trainRows.get(0);
        FastVector attributes = new FastVector();
        for (int column = 1; column <= List.of(names).indexOf("label"); column++) {
            if (getNonEmptyCells(trainRows, column).findFirst().orElse("0").matches("-?[0-9.]+(e.*)?")) {
                attributes.addElement(new Attribute(names[column]));
            } else {
                FastVector values = new FastVector();
                Stream.concat(getNonEmptyCells(trainRows, column), getNonEmptyCells(testRows, column)).distinct().forEach(values::addElement);
                attributes.addElement(new Attribute(names[column], values));
            }
        }
        Instances schema = new Instances("rows", attributes, 0);
        schema.setClassIndex(attributes.size() - 1);
        return schema;
    }

    static Instances toInstances(Instances schema, List<String[]> rows) {
        Instances dataset = new Instances(schema, rows.size());
        for (String[] row : rows.subList(1, rows.size())) {
            double[] values = new double[schema.numAttributes()];
            for (int index = 0; index < values.length; index++) {
                String cell = row[index + 1];
                if (cell.isEmpty()) values[index] = Instance.missingValue();
                else if (schema.attribute(index).isNumeric()) values[index] = Double.parseDouble(cell);
                else values[index] = schema.attribute(index).indexOfValue(cell);
            }
            dataset.add(new Instance(1, values));
        }
        return dataset;
    }
}
